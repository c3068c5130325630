"""Keeps what was derived from a tensor, such as a map's plan, while that tensor is unchanged."""

import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from voxelops._runtime import extensions, readback, torch_private


def stream_key(tensor: Tensor) -> tuple[int, int] | None:
    """The current stream and the CUDA graph that it captures, or None on the CPU.

    What is computed lazily may be reused only under the same key: another stream could read it
    before it is written, and a capture writes nothing until its replay.
    """
    if not tensor.is_cuda:
        return None
    stream = torch.cuda.current_stream(tensor.get_device()).cuda_stream
    return stream, extensions.load("cuda").capture_id(stream)


def version_key(tensor: Tensor) -> tuple[int, int, tuple[int, int] | None]:
    """Differs after an in-place change, with other memory, and on another stream."""
    return torch_private.version(tensor), tensor.data_ptr(), stream_key(tensor)


def trusts_version(tensor: Tensor) -> bool:
    """Whether `version_key` is compared in place of the values, which on CUDA would be a sync."""
    return (
        tensor.is_cuda and readback.has_values(tensor) and not torch_private.is_func_wrapper(tensor)
    )


class _Cache:
    """What was derived from one tensor. It goes when the tensor does."""

    __slots__ = ("capture", "entries", "reference")

    def __init__(self, tensor: Tensor) -> None:
        at, caches = id(tensor), _caches
        self.reference = weakref.ref(tensor, lambda _: caches.pop(at, None))
        self.capture = (stream_key(tensor) or (0, 0))[1]
        self.entries: dict[tuple[Hashable, Hashable], Any] = {}


_caches: dict[int, _Cache] = {}


def mark_cacheable(tensor: Tensor) -> None:
    """Allow `remember` for a tensor whose every change will show in its version counter."""
    _caches[id(tensor)] = _Cache(tensor)


def _find(tensor: Tensor) -> tuple[_Cache, Hashable] | None:
    if (cache := _caches.get(id(tensor))) is None:
        return None
    _, _, stream = version = version_key(tensor)
    # A replay rewrites what its graph made, unseen.
    return (cache, version) if stream is None or stream[1] == cache.capture else None


def remember(tensor: Tensor, key: Hashable, value: Any) -> None:
    """Keep a value for a cacheable tensor, until it changes or another stream keeps one."""
    if found := _find(tensor):
        cache, version = found
        current = {at: kept for at, kept in cache.entries.items() if at[0] == version}
        cache.entries = {**current, (version, key): value}  # new, since other threads may read


def recall(tensor: Tensor, key: Hashable) -> Any:
    found = _find(tensor)
    return None if found is None else found[0].entries.get((found[1], key))


def cacheable_copy(tensor: Tensor) -> Tensor:
    """A copy that may be cached: even if made for inference, it can serve training later."""
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return tensor.clone()
    with torch.inference_mode(False):
        return tensor.clone()

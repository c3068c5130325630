"""`SparseTensor` as a tree of tensors, which `torch.export` and DistributedDataParallel walk."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from voxelops._sparse.padding import Padding
from voxelops._sparse.sites import Step
from voxelops._sparse.tensor import SparseTensor


class _Sizes(list[Any]):
    """A tree's context. The steps ride along, and neither compare nor serialise."""

    steps: tuple[Step, ...] = ()


def _is_real(value: Any) -> bool:
    return not torch.compiler.is_compiling() and type(value) is Tensor


def _flatten(x: SparseTensor) -> tuple[list[Any], list[Any]]:
    leaves: list[Any] = [x.features, x.coords]
    sizes = [list(x.spatial_shape), x.batch_size]
    if x._padding is not None:
        capacity = x._padding.capacity
        leaves.append(x._reports)
        sizes.append(list(capacity) if isinstance(capacity, tuple) else capacity)
    if x._steps and _is_real(x.coords):
        sizes = _Sizes(sizes)
        sizes.steps = x._steps
    return leaves, sizes


def _flatten_with_keys(x: SparseTensor) -> tuple[list[tuple[Any, Any]], list[Any]]:
    leaves, sizes = _flatten(x)
    keys = map(_pytree.GetAttrKey, ("features", "coords", "_reports"))
    return list(zip(keys, leaves, strict=False)), sizes


def _unflatten(leaves: Iterable[Any], sizes: list[Any]) -> SparseTensor:
    """Unchecked, because torch also builds trees whose leaves are not tensors."""
    x = object.__new__(SparseTensor)
    x.features, coords, *reports = leaves
    x._coords, x.spatial_shape, x.batch_size = coords, tuple(sizes[0]), sizes[1]
    if reports:
        capacity = tuple(sizes[2]) if isinstance(sizes[2], list) else sizes[2]
        x._padding = Padding(capacity, tuple(reports[0]))
    if isinstance(sizes, _Sizes) and _is_real(coords):
        x._steps = tuple(s for s in sizes.steps if s.after.coords.device == coords.device)
    return x


_pytree.register_pytree_node(
    SparseTensor,
    _flatten,
    _unflatten,
    serialized_type_name="voxelops.SparseTensor",
    flatten_with_keys_fn=_flatten_with_keys,
)

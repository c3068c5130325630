"""Looking at a tensor's values from Python."""

import torch
from torch import Tensor

from voxelops._runtime import extensions, torch_private


def has_values(tensor: Tensor) -> bool:
    """Whether this is a plain tensor outside any graph, whose values the host could look at."""
    return not torch.compiler.is_compiling() and type(tensor) is Tensor and not tensor.is_meta


def same_integers(a: Tensor, b: Tensor) -> bool:
    """`torch.equal`, which takes several times as long as comparing two blocks of memory."""
    if (
        type(a) is type(b) is Tensor
        and a.is_cpu
        and b.is_cpu
        and a.dtype is b.dtype
        and a.is_contiguous()
        and b.is_contiguous()
        and not torch_private.is_transforming()
    ):
        same_bytes = extensions.cpu.same_bytes
        return a.shape == b.shape and same_bytes(a.data_ptr(), b.data_ptr(), a.nbytes)
    return a.device == b.device and torch.equal(a, b)

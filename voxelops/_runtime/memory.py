"""On Linux, large tensors on the CPU reuse the pages of earlier ones."""

import math
import os
import sys

import torch
from torch import Tensor

from voxelops._runtime import torch_private
from voxelops._runtime.extensions import cpu

if not (_mebibytes := os.environ.get("VOXELOPS_CACHE_MIB", "1024")).isdecimal():
    raise ValueError(f"VOXELOPS_CACHE_MIB must be a whole number, got {_mebibytes!r}")
limit = min(int(_mebibytes) << 20, sys.maxsize) if sys.platform == "linux" else 0


def empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A tensor whose pages are kept once the last view of it has gone."""
    size = math.prod(shape) * dtype.itemsize
    # A profile shows torch's allocations alone.
    if size <= limit and not torch_private.is_profiling() and (lease := cpu.lease(size, limit)):
        return torch.frombuffer(lease, dtype=dtype).resize_(shape)
    return torch.empty(shape, dtype=dtype, device="cpu")


def empty_cache() -> int:
    """Releases the CPU memory that is kept for later results, and returns its size in bytes.

    At most `VOXELOPS_CACHE_MIB` mebibytes are kept, by default 1,024.

    ```python
    voxelops.empty_cache()
    ```
    """
    return int(cpu.release_pages()) if limit else 0

"""torchsparse's helpers for data."""

from typing import Any

from voxelops.compat._core import checks


def make_ntuple(x: Any, ndim: int) -> tuple[int, ...]:
    """One integer for each axis."""
    return checks.integers("x", x, ndim, -checks.MAX_EXTENT)

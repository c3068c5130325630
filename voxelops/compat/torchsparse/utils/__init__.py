"""torchsparse's helpers for data."""

from typing import Any

from voxelops._runtime import checks


def make_ntuple(x: Any, ndim: int) -> tuple[int, ...]:
    """One integer for each axis."""
    return checks.integers("x", x, ndim, -checks.MAX_EXTENT)

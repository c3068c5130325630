"""A regular grid of voxels over a box in space."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from voxelops import _checks, _keys


@dataclass(frozen=True, init=False)
class VoxelGrid:
    """Voxels of `voxel_size` (x, y, z) over `point_range` (the three lows, then the three highs).

    There may be 1 to 4 axes. `shape` counts the cells with the slowest axis first: (z, y, x).
    """

    __module__ = "voxelops"
    voxel_size: tuple[float, ...]
    point_range: tuple[float, ...]
    shape: tuple[int, ...] = field(compare=False)

    def __init__(self, voxel_size: Sequence[float], point_range: Sequence[float]) -> None:
        sizes, limits = _floats("voxel_size", voxel_size), _floats("point_range", point_range)
        ndim = len(sizes)
        if not 1 <= ndim <= 4:
            raise ValueError(f"voxel_size must have 1 to 4 entries, got {ndim}")
        if len(limits) != 2 * ndim:
            raise ValueError(f"point_range must have {2 * ndim} entries, got {len(limits)}")
        if min(sizes) <= 0:
            raise ValueError(f"voxel_size must be positive, got {sizes}")
        if any(low >= high for low, high in zip(limits[:ndim], limits[ndim:], strict=True)):
            raise ValueError(f"point_range must list lows, then greater highs, got {limits}")
        # In float32, rounded half away from zero: trained models depend on this very count.
        with np.errstate(all="ignore"):
            lows, highs = np.array(limits, np.float32).reshape(2, ndim)
            cells = ((highs - lows) / np.array(sizes, np.float32)).tolist()
        if not all(0.5 <= count < _checks.MAX_EXTENT for count in cells):
            raise ValueError(
                f"point_range must span from 1 to {_checks.MAX_EXTENT} voxels of voxel_size on "
                f"each axis, got {tuple(cells)}"
            )
        shape = tuple(math.floor(count + 0.5) for count in reversed(cells))
        _keys.field_widths("the grid", (1, *shape))
        vars(self).update(voxel_size=sizes, point_range=limits, shape=shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.voxel_size, self.point_range)


def _floats(name: str, values: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(float(value) for value in values)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a sequence of numbers, got {values!r}") from None
    if not all(map(math.isfinite, numbers)):
        raise ValueError(f"{name} must be finite, got {numbers}")
    return numbers

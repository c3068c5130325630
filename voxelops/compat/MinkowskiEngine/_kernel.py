"""A kernel's shape, and its map between two sets of sites."""

import enum
import math
from typing import Any

from torch import Tensor

from voxelops._ops.maps import Geometry, KernelMap, Sizes, geometry, map_of
from voxelops._runtime import checks
from voxelops.sparse import Coordinates, grids
from voxelops.sparse.coordinates import reversed_map
from voxelops.sparse.scaled import map_between


class RegionType(enum.Enum):
    """A kernel's shape. `CUSTOM` is not supported, nor is it in MinkowskiEngine."""

    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


class KernelGenerator:
    """A kernel's sizes. An odd size is centred, and an even one starts at the site.

    A cross has its centre first. Then, axis by axis, come offsets 1 to r, and -r to -1.
    """

    def __init__(
        self,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Tensor | None = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: Any = -1,
    ) -> None:
        if region_type not in (RegionType.HYPER_CUBE, RegionType.HYPER_CROSS):
            raise ValueError(f"region_type must be HYPER_CUBE or HYPER_CROSS, got {region_type}")
        self.dimension = checks.integer("dimension", dimension, 1, 4)
        window = geometry(self.dimension, "regular", kernel_size, stride, 0, dilation)
        self.kernel_size, self.kernel_stride = list(window.kernel_size), list(window.stride)
        self.kernel_dilation = list(window.dilation)
        self.kernel_volume = math.prod(self.kernel_size)
        self.region_type, self.expand_coordinates = region_type, expand_coordinates
        if region_type is RegionType.HYPER_CROSS:
            if self.kernel_volume % 2 == 0:
                raise ValueError(f"a cross must have an odd kernel_size, got {self.kernel_size}")
            self.kernel_volume = len(self._cross())

    def _cross(self) -> list[int]:
        """Its offsets' places in the cube."""
        center = math.prod(self.kernel_size) // 2
        places, step = [center], 1
        for size in self.kernel_size:
            arm = [*range(1, size // 2 + 1), *range(-(size // 2), 0)]
            places += [center + offset * step for offset in arm]
            step *= size
        return places

    def _is_cell(self, pools: bool) -> bool:
        """A pooling window as large as its stride takes the stride's cell, whatever its shape."""
        return pools and self.kernel_size == self.kernel_stride

    def _is_cross(self, pools: bool) -> bool:
        return self.region_type is RegionType.HYPER_CROSS and not self._is_cell(pools)

    def _window(self, pools: bool) -> Geometry:
        """The cube, with its axes reversed like the manager's sites."""
        size, stride = tuple(self.kernel_size[::-1]), tuple(self.kernel_stride[::-1])
        dilation, zeros = tuple(self.kernel_dilation[::-1]), (0,) * len(size)
        if self._is_cell(pools):
            return Geometry("regular", size, stride, zeros, (1,) * len(size), zeros)
        padding = tuple(k // 2 * d if k % 2 else 0 for k, d in zip(size, dilation, strict=True))
        return Geometry("regular", size, stride, padding, dilation, zeros)

    def _map(
        self, inputs: Coordinates, outputs: Coordinates, transposed: bool, pools: bool
    ) -> KernelMap:
        fine, coarse = (outputs, inputs) if transposed else (inputs, outputs)
        map = map_between(fine, coarse, self._window(pools))
        if self._is_cross(pools):
            table = map._table.index_select(1, grids.vector(map._table, self._cross()))
            ends = map.in_coords, map.in_shape, map.out_coords, map.out_shape
            map = map_of(table, *ends, (self.kernel_volume, *[1] * (self.dimension - 1)), False)
        return reversed_map(map) if transposed else map

"""The sites of each tensor stride, and either version's rules for a strided layer's."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from voxelops._ops.maps import Geometry, KernelMap, geometry
from voxelops._runtime import cache, checks, readback, torch_private
from voxelops.compat.torchsparse import tensor
from voxelops.compat.torchsparse.nn.utils import get_kernel_offsets
from voxelops.compat.torchsparse.tensor import SparseTensor
from voxelops.sparse import Coordinates, grids, scaled
from voxelops.sparse.coordinates import EDITED, Lineage
from voxelops.sparse.grids import Frame, Ints

ONES, ZEROS = (1, 1, 1), (0, 0, 0)


class Kernel(NamedTuple):
    """What decides a layer's map. Dilation has no effect in either version."""

    size: Ints
    stride: Ints
    padding: Ints = ZEROS
    kmap_mode: str = "hashmap"
    downsample_mode: str = "spconv"

    @property
    def center(self) -> Ints:
        return tuple((k - 1) // 2 for k in self.size)

    @property
    def before(self) -> Ints:
        """How far the window starts before its output. Only 2.1's default mode may not center."""
        if self.kmap_mode == "hashmap":
            return self.center
        if max(self.stride) > 1:
            return self.padding
        return self.center if math.prod(self.size) % 2 else ZEROS

    @property
    def tiles(self) -> bool:
        return all(step in (1, k) for step, k in zip(self.stride, self.size, strict=True))

    def window(self, padding: Ints) -> Geometry:
        return Geometry("regular", self.size, self.stride, padding, ONES, ZEROS)

    def range_after(self, spatial_range: Ints | None) -> Ints | None:
        if spatial_range is None:
            return None
        return (spatial_range[0], *self.window(self.padding).out_shape(spatial_range[1:]))


class Level:
    """What `kmaps` holds for a stride: the sites of some `coords`, as those were then."""

    def __init__(self, coords: Tensor, given: Coordinates) -> None:
        self.coords, self.given, self.sites = coords, given, given.distinct()
        self.version = _version(coords)
        self.values = coords.clone() if readback.has_values(coords) else None

    def holds(self, coords: Tensor) -> bool:
        if self.values is not None and self.values.is_cpu:
            return readback.same_integers(self.values, coords)
        if coords is not self.coords or _version(coords) != self.version:
            return False
        if self.values is not None:
            checks.holds(self.values == coords, EDITED)
        return True

    @functools.cached_property
    def flipped(self) -> Coordinates:
        """The same rows with their axes reversed, for kernels whose first axis is the fastest."""
        sites = self.sites
        return sites.replace(
            cells=cache.cacheable_copy(scaled.flip_axes(sites.cells)),
            shape=sites.shape[::-1],
            origin=sites.origin and sites.origin[::-1],
            frame=Frame(sites.frame.stride[::-1]),
        )


def _version(coords: Tensor) -> int | None:
    return None if coords.is_inference() else torch_private.version(coords)


def _rolled(rows: Tensor, first: int) -> Tensor:
    """The columns from `first` on, then the others. `roll` branches on having no rows."""
    return torch.cat([rows[:, first:], rows[:, :first]], 1)


def level(x: SparseTensor, coords: Tensor, stride: Ints) -> Level:
    rows = checks.tensor("coords", coords, checks.INTEGERS, "N, 4")
    if isinstance(known := x.kmaps.get(stride), Level) and known.holds(rows):
        return known
    if rows.shape[1] != 4:
        raise ValueError(f"coords must have 4 columns, for x, y, z and batch, got {rows.shape[1]}")
    if x.version == "1.4":
        return Level(rows, scaled.from_scaled(_rolled(rows, 3), stride, x.batch_size, x.status))
    sites = Coordinates.of(rows, None, x.batch_size, Lineage(Frame(stride), x.status), True)
    sites.owns_maps = True
    return Level(rows, sites)


def _extreme(rows: Tensor, sign: int) -> Tensor:
    """The least position on each axis, or with a `sign` of -1 the greatest. Padding is skipped."""
    signed = (rows[:, 1:] * sign).masked_fill(rows[:, :1] < 0, checks.MAX_EXTENT)
    padded = torch.nn.functional.pad(signed, (0, 0, 0, 1), value=checks.MAX_EXTENT)
    return padded.amin(0).long() * sign


def strided(x: SparseTensor, inputs: Level, kernel: Kernel) -> Level:
    fine = inputs.sites.replace(status=x._status_now())
    floors = kernel.tiles or kernel.downsample_mode == "minkowski"
    if floors and kernel.kmap_mode == "hashmap":
        sites = fine.slide(geometry(3, "regular", kernel.stride, kernel.stride))[1]
    elif x.version == "1.4":
        # The sites that the kernel reaches, but none below the inputs' least coordinates.
        sites = fine.slide(scaled.reaching(kernel.window(kernel.center)))[1]
        kept = scaled.scaled_rows(sites)[:, 1:] >= _extreme(scaled.scaled_rows(fine), 1)
        sites = sites.subset(sites.kept_rows(kept.all(1)))
    else:
        sites = fine.slide(kernel.window(kernel.padding))[1]
        kept = _inside(sites.rows()[:, 1:], fine.rows(), kernel, x.spatial_range)
        sites = sites.subset(sites.kept_rows(kept.all(1)))
    sites.parent, sites.owns_maps = None, True
    rows = _rolled(scaled.scaled_rows(sites), 1) if x.version == "1.4" else sites.rows()
    return Level(cache.cacheable_copy(rows), sites)


def _inside(outputs: Tensor, inputs: Tensor, kernel: Kernel, spatial_range: Ints | None) -> Tensor:
    """2.1 keeps a dense layer's outputs. Without a range, its grid ends at the last input."""
    size, stride, padding = (grids.vector(inputs, part) for part in kernel[:3])
    slack = 2 * padding - size + 1
    if (limits := kernel.range_after(spatial_range)) is None:
        below = outputs <= (_extreme(inputs, -1) + slack) // stride
    else:
        below = outputs < grids.vector(inputs, limits[1:])
    if not tensor.get_allow_negative_coordinates():
        return below & (outputs >= 0)
    return below & (outputs >= (_extreme(inputs, 1) - slack).div(stride, rounding_mode="trunc"))


def generated(x: SparseTensor, inputs: Level, kernel: Kernel, stride: Ints) -> tuple[Level, Level]:
    """The inputs on the finer stride, and the sites around them within the range."""
    limits = kernel.range_after(x.spatial_range)
    if limits is None or kernel.kmap_mode != "hashmap" or x.status is not None:
        raise ValueError(
            'a generative layer needs a spatial_range, kmap_mode "hashmap" and no capacity'
        )
    rows = inputs.sites.rows()
    rows = rows * grids.vector(rows, [1, *kernel.stride])
    offsets = torch.nn.functional.pad(get_kernel_offsets(kernel.size, device=rows.device), (1, 0))
    last = grids.vector(rows, [checks.MAX_EXTENT, *(n - 1 for n in limits[1:])])
    around = (rows[:, None] + offsets).flatten(0, 1).clamp(min=0).minimum(last)
    return level(x, rows, stride), level(x, around.unique(dim=0), stride)


def kernel_map(fine: Level, coarse: Level, kernel: Kernel) -> KernelMap:
    if math.prod(kernel.size) % 2:
        window = Geometry("regular", kernel.size[::-1], ONES, kernel.before[::-1], ONES, ZEROS)
        return scaled.map_between(fine.flipped, coarse.flipped, window)
    return scaled.map_between(fine.sites, coarse.sites, kernel.window(kernel.before))

"""Sites as MinkowskiEngine and torchsparse see them: multiples of a stride, with no bounds."""

import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops import KernelMap, unique_coords
from voxelops._runtime import torch_private
from voxelops.compat._core import (
    Geometry,
    Sites,
    cacheable_copy,
    checks,
    corners,
    find_rows,
    geometry,
    promise_rows,
)

Ints = tuple[int, ...]

# An exported program cannot size its grid from the data. By the number of axes, these bounds on
# either side of zero leave room in a 63-bit key for the kernels' reach and a batch of 2,048.
_EXPORTED_BOUNDS = {1: 500_000_000, 2: 30_000_000, 3: 60_000, 4: 4_000}


class Kernel(NamedTuple):
    """On each axis, the offsets `first + dilation * k` for k below `size`, last axis fastest."""

    size: Ints
    first: Ints
    dilation: Ints

    def flipped(self) -> "Kernel":
        return Kernel(*(sizes[::-1] for sizes in self))


class Merged(NamedTuple):
    """How rows with duplicates became sites, which are in order of first appearance."""

    first: Tensor
    """Each site's first row."""
    inverse: Tensor
    """Each row's site."""


def flip_axes(coords: Tensor) -> Tensor:
    """Rows of batch index and position, with the position's axes reversed."""
    return torch.cat([coords[:, :1], coords[:, 1:].flip(1)], 1)


def is_exporting() -> bool:
    """`torch.compile` is not: where it needs a value, it breaks the graph."""
    return torch.compiler.is_compiling() and not torch.compiler.is_dynamo_compiling()


def require(holds: Tensor, message: str) -> None:
    """Raise unless all of `holds` is true. An exported program checks that in each run."""
    if is_exporting():
        torch_private.assert_async(holds.all(), message)
    elif not holds.all():
        raise ValueError(message)


def batch_size_of(batch: Tensor) -> int:
    """One more than the highest batch index, or 0 if there is none."""
    size: Any = (torch.nn.functional.pad(batch, (0, 1), value=-1).amax(0).long() + 1).item()
    if is_exporting():
        torch_private.check(size >= 0)
        torch_private.check(size <= checks.MAX_EXTENT)
    return size  # type: ignore[no-any-return]


def normalisable(layer: torch.nn.Module, features: Tensor) -> Tensor:
    """The features, with the promise of rows that an exported batch normalisation needs."""
    return promise_rows(layer, features) if is_exporting() else features


def merge(cells: Tensor) -> Merged | None:
    """For rows without negative entries. None says that they are known to be distinct."""
    unique, inverse, _ = unique_coords(cells)
    count, sites = cells.shape[0], unique.shape[0]
    if not is_exporting() and sites == count:
        return None
    rows = torch.arange(count, device=cells.device)
    firsts = rows.new_full((sites,), count).scatter_reduce(0, inverse, rows, "amin")
    first, order = firsts.sort(stable=True)
    places = torch.zeros_like(order).scatter(0, order, torch.arange(sites, device=cells.device))
    return Merged(first, places[inverse])


def _bounds(coords: Tensor) -> tuple[list[int], list[int], int]:
    """Positions from the first list to the second that hold these rows, and their batch size."""
    ndim = coords.shape[1] - 1
    if is_exporting():
        bound, positions = _EXPORTED_BOUNDS[ndim], coords[:, 1:]
        require(coords[:, 0] >= 0, "coordinates must have batch indices from 0 on")
        require(
            (positions >= -bound) & (positions <= bound),
            f"coordinates must be from {-bound} to {bound} in an exported model",
        )
        return [-bound] * ndim, [bound] * ndim, batch_size_of(coords[:, 0])
    if not len(coords):
        return [0] * ndim, [0] * ndim, 0
    lows, highs = torch.stack(coords.T.contiguous().aminmax(dim=1)).tolist()
    if lows[0] < 0:
        raise ValueError(f"coordinates must have batch indices from 0 on, got {lows[0]}")
    if min(lows) < -(2**31) or max(highs) >= checks.MAX_EXTENT:
        raise ValueError(f"coordinates must fit int32, got values from {lows} to {highs}")
    return lows[1:], highs[1:], highs[0] + 1


class Lattice:
    """Native sites, whose cell `i` stands for the coordinate `(low + i) * stride` on each axis."""

    def __init__(self, sites: Sites, low: Ints, stride: Ints) -> None:
        self.sites, self.low, self.stride = sites, low, stride

    @staticmethod
    def of(coords: Tensor, stride: Ints) -> tuple["Lattice", Merged | None]:
        """From integer rows of batch index and position."""
        lows, highs, batch_size = _bounds(coords)
        cells = coords
        if max(stride) > 1:
            steps = coords.new_tensor([1, *stride])
            cells = coords // steps
            message = f"coordinates must be multiples of the tensor stride {stride}"
            require(cells * steps == coords, message)
        low = tuple(value // step for value, step in zip(lows, stride, strict=True))
        extents = [top // step - i + 1 for top, step, i in zip(highs, stride, low, strict=True)]
        shape = checks.integers("the extent of the coordinates", extents, None, 1)
        cells = (cells - cells.new_tensor([0, *low])).int()
        if is_exporting():  # so that no other op fails on a stray row before its check has run
            cells = cells.clamp(min=0)
        merged = merge(cells)
        cells = cacheable_copy(cells if merged is None else cells[merged.first])
        return Lattice(Sites(cells, shape, batch_size, checked=True), low, stride), merged

    @property
    def count(self) -> int:
        return self.sites.coords.shape[0]

    def coords(self) -> Tensor:
        """A new tensor of int32 rows."""
        cells = self.sites.coords
        return (cells + cells.new_tensor([0, *self.low])) * cells.new_tensor([1, *self.stride])

    @functools.cached_property
    def flipped(self) -> "Lattice":
        """The same rows with their axes reversed, for kernels whose first axis is the fastest."""
        cells, shape = cacheable_copy(flip_axes(self.sites.coords)), self.sites.shape[::-1]
        sites = Sites(cells, shape, self.sites.batch_size, checked=True)
        return Lattice(sites, self.low[::-1], self.stride[::-1])

    def coarser(self, factor: Ints) -> "Lattice":
        """The coordinates rounded down to multiples of a stride that is `factor` times this one."""
        low, padding = zip(*map(divmod, self.low, factor), strict=True)
        window = geometry(len(factor), "regular", factor, factor, padding).ceiled()
        return Lattice(self.sites.mapped(window)[1], low, _times(self.stride, factor))

    def finer_stride(self, factor: Ints) -> Ints:
        if any(step % f for step, f in zip(self.stride, factor, strict=True)):
            raise ValueError(
                "a transposed layer's stride must divide its input's tensor stride, got "
                f"{factor} and {self.stride}"
            )
        return tuple(step // f for step, f in zip(self.stride, factor, strict=True))

    def grown(self, kernel: Kernel, factor: Ints) -> "Lattice":
        """Each site plus each offset, on a stride that is `factor` times finer. They are sorted."""
        stride = self.finer_stride(factor)
        window = geometry(len(factor), "transposed", kernel.size, factor, 0, kernel.dilation)
        low = tuple(
            i * f + first for i, f, first in zip(self.low, factor, kernel.first, strict=True)
        )
        return Lattice(self.sites.mapped(window)[1], low, stride)

    def reached(self, kernel: Kernel, factor: Ints, from_least: bool = False) -> "Lattice":
        """The sums of a site and an offset that lie on the coarser stride.

        `from_least` leaves out those below the sites' least coordinate on any axis.
        """
        coords, stride = (
            self.grown(kernel, (1,) * len(factor)).coords(),
            _times(self.stride, factor),
        )
        kept = coords[:, 1:] % coords.new_tensor(stride) == 0
        if from_least:
            own = torch.nn.functional.pad(self.coords(), (0, 0, 0, 1), value=checks.MAX_EXTENT)
            kept &= coords[:, 1:] >= own.amin(0)[1:]
        return Lattice.of(coords[kept.all(1)], stride)[0]

    def map_to(self, outputs: "Lattice", kernel: Kernel) -> KernelMap:
        """Each output reads the sites at the kernel's offsets from it, in steps of this stride."""
        if any(theirs % ours for theirs, ours in zip(outputs.stride, self.stride, strict=True)):
            raise ValueError(
                f"the coarser tensor stride must be a multiple of {self.stride}, "
                f"got {outputs.stride}"
            )
        size, first, dilation = kernel
        centred = all(k % 2 and start == -(k // 2) * d for k, start, d in zip(*kernel, strict=True))
        if outputs is self and centred:
            return self.sites.mapped(geometry(len(size), "submanifold", size, 1, 0, dilation))[0]
        factor = tuple(a // b for a, b in zip(outputs.stride, self.stride, strict=True))
        axes = zip(self.low, outputs.low, factor, first, strict=True)
        padding = tuple(ours - theirs * f - start for ours, theirs, f, start in axes)
        window = Geometry("regular", size, factor, padding, dilation, (0,) * len(size))
        return self.sites.onto(window, outputs.sites)

    def subset(self, rows: Tensor) -> "Lattice":
        return Lattice(self.sites.subset(rows), self.low, self.stride)

    def rows_under(self, positions: Tensor) -> Tensor:
        """The site whose cell holds each real position, or -1."""
        sites = self.sites
        cells = self._local(positions).floor().long()
        return find_rows(sites.coords, sites.shape, sites.batch_size, cells)

    def corners(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The sites around each real position, or -1, and their weights."""
        sites = self.sites
        return corners(sites.coords, sites.shape, sites.batch_size, self._local(positions))

    def _local(self, positions: Tensor) -> Tensor:
        wide = positions.double()
        return wide / wide.new_tensor([1, *self.stride]) - wide.new_tensor([0, *self.low])


def _times(stride: Ints, factor: Ints) -> Ints:
    return tuple(step * f for step, f in zip(stride, factor, strict=True))

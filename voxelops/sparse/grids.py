"""Where sites lie: the frame of a level, and the box of cells that holds unbounded coordinates."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops._ops.maps import Geometry
from voxelops._runtime import checks, torch_private

Ints = tuple[int, ...]

# A box that cannot follow the data. By the number of axes, these bounds on either side of zero
# leave room in a 63-bit key for the kernels' reach and a batch of 2,048.
_FIXED_BOUNDS = {1: 500_000_000, 2: 30_000_000, 3: 60_000, 4: 4_000}


class Frame(NamedTuple):
    """A level's scale, and for sites that come from points their place. Slowest axis first."""

    stride: tuple[Any, ...]
    """Integers, unless transposed layers have gone below the first level."""
    voxel_size: tuple[float, ...] = ()
    center: tuple[float, ...] = ()
    """Of the site at zero, in voxels of the first level."""
    double: bool = False
    """Whether the points were float64."""

    def after(self, window: Geometry) -> "Frame":
        """An output lies at the center of its window, and a transposed layer's input does."""
        transposed = window.kind == "transposed"
        stride = tuple(map(_divided if transposed else operator.mul, self.stride, window.stride))
        if not self.voxel_size:
            return Frame(stride)
        steps = [-step for step in stride] if transposed else self.stride
        axes = zip(self.center, steps, window.spans(), window.padding, strict=True)
        center = tuple(at + step * ((span - 1) / 2 - pad) for at, step, span, pad in axes)
        return Frame(stride, self.voxel_size, center, self.double)

    def positions(self, rows: Tensor) -> Tensor:
        """In x, y, z order, of rows of batch index and position."""
        if not self.voxel_size:
            raise ValueError("centers needs a tensor that descends from SparseTensor.from_points")
        cells = rows[:, 1:].double()
        voxels = cells * vector(cells, self.stride) + vector(cells, self.center)
        positions = (voxels * vector(cells, self.voxel_size)).flip(1)
        return positions if self.double else positions.float()

    def without(self, axis: int) -> "Frame":
        stride, size, center = (part[:axis] + part[axis + 1 :] for part in self[:3])
        return Frame(stride, size, center, self.double)


def _divided(stride: Any, factor: int) -> Any:
    return stride / factor if stride % factor else stride // factor


def vector(like: Tensor, values: Sequence[Any]) -> Tensor:
    """`like.new_tensor(values)`, without the copy from the host that a CUDA graph cannot hold."""
    if like.is_cpu:
        return torch.tensor(values, dtype=like.dtype, device=like.device)
    return torch.stack([like.new_full((), value) for value in values])


def shifted(rows: Tensor, offset: Sequence[int], padded: bool) -> Tensor:
    """Rows of batch index and position, moved by `offset`. Padding stays padding."""
    moved = rows + vector(rows, [0, *offset])
    return moved.masked_fill(rows[:, :1] < 0, -1) if padded else moved


def require(holds: Tensor, message: str, padded: bool = False) -> None:
    """Raise unless all of `holds` is true. Where the host cannot look, the device asserts."""
    if padded or torch.compiler.is_compiling():
        torch_private.assert_async(holds.all(), message)
    elif not holds.all():
        raise ValueError(message)


def batch_size_of(batch: Tensor) -> int:
    """One more than the highest batch index, or 0 if there is none."""
    size: Any = (torch.nn.functional.pad(batch, (0, 1), value=-1).amax(0).long() + 1).item()
    if torch.compiler.is_compiling():
        torch_private.check(size >= 0)
        torch_private.check(size <= checks.MAX_EXTENT)
    return size  # type: ignore[no-any-return]


def box_around(rows: Tensor, batch_size: int | None, padded: bool) -> tuple[Ints, Ints, int]:
    """The origin, the shape and the batch size of cells that hold these signed rows."""
    ndim = rows.shape[1] - 1
    if padded or torch.compiler.is_compiling():
        bound, batch, position = _FIXED_BOUNDS[ndim], rows[:, 0], rows[:, 1:]
        known = batch_size_of(batch) if batch_size is None else batch_size
        require(
            (batch >= -int(padded)) & (batch < known),
            "coordinates must have batch indices from 0 on, below batch_size",
            padded,
        )
        require(
            (position >= -bound) & (position <= bound),
            f"coordinates must be from {-bound} to {bound} in an exported model, a compiled one "
            "or one with a capacity",
            padded,
        )
        return (-bound,) * ndim, (2 * bound + 1,) * ndim, known
    if not len(rows):
        return (0,) * ndim, (1,) * ndim, batch_size or 0
    (first, *lows), (last, *highs) = torch.stack(rows.T.contiguous().aminmax(dim=1)).tolist()
    if first < 0 or (batch_size is not None and last >= batch_size):
        raise ValueError(
            "coordinates must have batch indices from 0 on, below batch_size, "
            f"got {first} to {last}"
        )
    return *checked_box(lows, highs), last + 1 if batch_size is None else batch_size


def checked_box(lows: Sequence[int], highs: Sequence[int]) -> tuple[Ints, Ints]:
    """The origin and the shape of the cells from `lows` to `highs`."""
    if min(lows) < -(2**31) or max(highs) >= checks.MAX_EXTENT:
        raise ValueError(
            f"coordinates must fit int32, without its highest value, got {lows} to {highs}"
        )
    extents = [high - low + 1 for low, high in zip(lows, highs, strict=True)]
    return tuple(lows), checks.integers("the extent of the coordinates", extents, None, 1)


def box_after(window: Geometry, origin: Ints, shape: Ints) -> tuple[Ints, Ints]:
    """The box of every output that the window reaches from an unbounded level's box."""
    lows, highs = [], []
    axes = zip(origin, shape, window.stride, window.padding, window.spans(), strict=True)
    for low, extent, stride, padding, span in axes:
        high = low + extent - 1
        if window.kind == "transposed":
            lows.append(low * stride - padding)
            highs.append(high * stride - padding + span - 1)
        else:
            # The first window starts at or before the box, so no padding in cells is negative.
            lows.append((low + padding - max(span - stride, 0)) // stride)
            highs.append((high + padding) // stride)
    return checked_box(lows, highs)


def in_cells(window: Geometry, inputs: Ints | None, outputs: Ints | None) -> Geometry:
    """The window between two boxes with these origins: they only change its padding."""
    zeros = (0,) * len(window.stride)
    fine, coarse = (outputs, inputs) if window.kind == "transposed" else (inputs, outputs)
    axes = zip(window.padding, fine or zeros, coarse or zeros, window.stride, strict=True)
    padding = tuple(pad + low - start * stride for pad, low, start, stride in axes)
    return Geometry(*window[:3], padding, *window[4:])

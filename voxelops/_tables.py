"""The operators that build neighbour tables: int32 [M, K], from output rows to input rows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops import _checks, _keys
from voxelops._library import dynamic_size, operator
from voxelops._native import native


class DuplicateCoordinatesError(ValueError):
    """Two rows name one site."""


def _submanifold_table_fake(coords: Tensor, *args: Any) -> Tensor:
    return coords.new_empty((coords.shape[0], math.prod(args[2])), dtype=torch.int32)


@operator(_submanifold_table_fake)
def submanifold_table(
    coords: Tensor,
    shape: Sequence[int],
    batch_size: int | None,
    kernel: Sequence[int],
    dilation: Sequence[int],
    check: bool,
) -> Tensor:
    rows = _narrowed(coords)
    guarded = [n + (k - 1) * d for n, k, d in zip(shape, kernel, dilation, strict=True)]
    batch = _batch_bound(rows, batch_size, guarded)
    widths = _keys.field_widths("spatial_shape with the kernel's reach", (batch, *guarded))
    keys = rows.new_empty(rows.shape[0], dtype=_keys.key_dtype(widths))
    table = _submanifold_table_fake(rows, shape, batch, kernel)
    bounds = (batch, *shape)
    status = native.submanifold_table(rows, bounds, widths, kernel, dilation, check, keys, table)
    if check:
        _report(coords, shape, batch_size, *status)
    return table


def _empty_strided(coords: Tensor, outputs: int, kernel: Sequence[int]) -> tuple[Tensor, Tensor]:
    return (
        coords.new_empty((outputs, math.prod(kernel)), dtype=torch.int32),
        coords.new_empty((outputs, coords.shape[1]), dtype=torch.int32),
    )


@operator(lambda coords, *args: _empty_strided(coords, dynamic_size(), args[3]))
def strided_table(
    coords: Tensor,
    shape: Sequence[int],
    out_shape: Sequence[int],
    batch_size: int | None,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    check: bool,
) -> tuple[Tensor, Tensor]:
    """The table and the sorted output coordinates."""
    # The most outputs that one input reaches.
    fan = math.prod(
        k if transposed else -(-k * math.gcd(s, d) // s)
        for k, s, d in zip(kernel, stride, dilation, strict=True)
    )
    offset_bits = (math.prod(kernel) - 1).bit_length()
    most = min(_checks.MAX_ROWS // fan, 2 ** (32 - offset_bits))
    if coords.shape[0] > most:
        raise ValueError(
            f"coords may have at most {most:,} rows with this kernel_size and stride, "
            f"got {coords.shape[0]:,}"
        )
    rows = _narrowed(coords)
    batch = _batch_bound(rows, batch_size, shape, out_shape)
    bounds, out_bounds = (batch, *shape), (batch, *out_shape)
    widths = _keys.field_widths("spatial_shape", bounds)
    out_widths = _keys.field_widths("the output shape", out_bounds)
    capacity = rows.shape[0] * fan + 1
    keys = rows.new_empty(capacity, dtype=_keys.key_dtype(widths, out_widths))
    links, starts = rows.new_empty(capacity), rows.new_empty(capacity)
    layouts, sizes = (bounds, widths, out_bounds, out_widths), (kernel, stride, padding, dilation)
    outside, repeated, outputs = native.reach_outputs(
        rows, *layouts, *sizes, transposed, check, offset_bits, keys, links, starts
    )
    _report(coords, shape, batch_size, outside, repeated)
    table, out_coords = _empty_strided(rows, outputs, kernel)
    native.unpack_keys(keys, out_widths, out_coords)
    native.link_table(links, starts, offset_bits, table)
    return table, out_coords


def _reverse_table_fake(table: Tensor, inputs: int) -> Tensor:
    return table.new_empty((inputs, table.shape[1]))


@operator(_reverse_table_fake)
def reverse_table(table: Tensor, inputs: int) -> Tensor:
    """int32 [N, K], from input rows to output rows."""
    reverse = _reverse_table_fake(table, inputs)
    native.reverse_table(table.contiguous(), reverse)
    return reverse


@operator(lambda table, _: table.new_empty(dynamic_size(), dtype=torch.int64))
def make_plan(table: Tensor, inputs: int) -> Tensor:
    """The table as the convolution kernels of its device read it."""
    plan = table.new_empty(native.plan_size(table, inputs), dtype=torch.int64)
    native.make_plan(table, inputs, plan)
    return plan


def _narrowed(coords: Tensor) -> Tensor:
    _checks.rows("coords", coords.shape[0])
    if coords.dtype == torch.int64:
        # Clamped first, so that no stray value wraps into range.
        coords = coords.clamp(-1, _checks.MAX_EXTENT).int()
    return coords.contiguous()


def _batch_bound(rows: Tensor, batch_size: int | None, *shapes: Sequence[int]) -> int:
    if batch_size is not None:
        return batch_size
    used = max(sum(_keys.field_widths("spatial_shape", (1, *shape))) for shape in shapes)
    return native.batch_bound(rows, min(2 ** (_keys.KEY_BITS - used), _checks.MAX_EXTENT))


def _report(
    coords: Tensor, shape: Sequence[int], batch_size: int | None, outside: int, repeated: int
) -> None:
    if outside < coords.shape[0]:
        batches = "a batch index that fits the keys' 63 bits"
        raise ValueError(
            f"coords must lie within spatial_shape {tuple(shape)} and "
            f"{f'have {batches}' if batch_size is None else f'batch_size {batch_size}'}, "
            f"but row {outside} is {coords[outside].tolist()}"
        )
    if repeated < coords.shape[0]:
        raise DuplicateCoordinatesError(
            f"coords must have no duplicates, but row {repeated} repeats "
            f"{coords[repeated].tolist()}; dynamic_scatter merges such rows"
        )

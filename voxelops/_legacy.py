"""The module paths and operator schemas that files of format version 1 name.

Nothing else in the package uses these. `tests/stored/` opens such files.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops import boxes, conv, hash, maps, pool, scatter, sort, splat, voxels
from voxelops._runtime import checks, info
from voxelops._runtime.operators import count, library

F = TypeVar("F", bound=Callable[..., Any])

_MOVED = {
    boxes: ("_boxes", "_nms"),
    checks: ("_tables",),
    conv: ("_conv",),
    hash: ("_hash",),
    info: ("_info",),
    maps: ("_geometry", "_maps"),
    pool: ("_pool",),
    scatter: ("_gather_points", "_scatter"),
    sort: ("_sort", "_unique"),
    splat: ("_volumes",),
    voxels: ("_grid", "_voxels"),
}
sys.modules.update({f"voxelops.{old}": new for new, names in _MOVED.items() for old in names})


def _operator(schema: str) -> Callable[[F], F]:
    """An operator made of today's, from which it gets its checks, shapes and gradients."""

    def register(function: F) -> F:
        library.define(function.__name__ + schema)
        library.impl(function.__name__, function, "CompositeImplicitAutograd")
        return function

    return register


@_operator("(Tensor points, float[] low, float[] size, SymInt[] shape, SymInt batch) -> Tensor")
def voxel_coords(points: Tensor, low: Any, size: Any, shape: Any, batch: int) -> Tensor:
    coords = _kernels.locate_voxels(points, None, low, size, shape)
    return torch.cat([torch.where(coords[:, :1] < 0, -1, batch).int(), coords[:, 1:]], 1)


@_operator(
    "(Tensor points, SymInt[] cloud_ends, float[] low, float[] size, SymInt[] shape, "
    "SymInt max_points, SymInt max_voxels, bool dense, bool means, bool slots) "
    "-> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
def voxelize(points: Tensor, cloud_ends: Sequence[int], *settings: Any) -> tuple[Tensor, ...]:
    rows = [end - begin for begin, end in itertools.pairwise([0, *cloud_ends])]
    offsets = _kernels.ragged_offsets(points.new_empty(0), rows)
    low, size, shape, max_points, max_voxels, dense, means, slots = settings
    features, *others = _kernels.fill_voxels(
        points, offsets, low, size, shape, max_points, max_voxels, dense, means, slots, False
    )
    return features if dense else features.squeeze(1), *others


@_operator(
    "(Tensor coords, SymInt[] shape, SymInt? batch_size, SymInt[] kernel, SymInt[] dilation, "
    "bool check) -> Tensor"
)
def submanifold_table(
    coords: Tensor, shape: Any, batch_size: Any, kernel: Any, dilation: Any, check: bool
) -> Tensor:
    return _kernels.submanifold_map(coords, shape, batch_size, kernel, dilation, check, False)[0]


@_operator(
    "(Tensor coords, SymInt[] shape, SymInt[] out_shape, SymInt? batch_size, SymInt[] kernel, "
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, bool check) "
    "-> (Tensor, Tensor)"
)
def strided_table(
    coords: Tensor, shape: Any, out_shape: Any, batch_size: Any, *window: Any
) -> tuple[Tensor, Tensor]:
    kernel, stride, padding, dilation, transposed, check = window
    return _kernels.strided_map(
        coords,
        shape,
        batch_size,
        out_shape,
        kernel,
        stride,
        padding,
        dilation,
        transposed,
        check,
        None,
    )[:2]


# Convolutions now derive their plans, and ignore this one. Stored graphs give its size a symbol.
library.define("make_plan(Tensor table, SymInt inputs) -> Tensor")
library.impl(
    "make_plan", lambda table, _: table.new_zeros(2, dtype=torch.int64), "CompositeExplicitAutograd"
)
torch.library.register_fake(
    "voxelops::make_plan",
    lambda table, _: table.new_empty(count(None), dtype=torch.int64),
    lib=library,
)


@_operator(
    "(Tensor features, Tensor matrices, Tensor? bias, Tensor table, Tensor plan, bool mirrored) "
    "-> Tensor"
)
def convolve(
    features: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    table: Tensor,
    _: Tensor,
    mirrored: bool,
) -> Tensor:
    """`matrices` is [K, groups, Cin, Cout], and most often a view of a weight in torch's layout."""
    weight, tf32 = matrices.permute(1, 3, 2, 0), conv.allows_tf32(features)
    groups, columns = weight.shape[:2]
    return _kernels.sparse_conv(
        features, weight, bias, table, groups * columns, "oik", groups, mirrored, False, tf32
    )


@_operator(
    "(Tensor features, Tensor grad, SymInt groups, Tensor table, Tensor plan, bool mirrored) "
    "-> Tensor"
)
def weight_gradient(
    features: Tensor, grad: Tensor, groups: int, table: Tensor, _: Tensor, mirrored: bool
) -> Tensor:
    shape = [table.shape[1], groups, *(t.shape[1] // max(groups, 1) for t in (features, grad))]
    return _kernels.sparse_conv_gradient(
        features, grad, table, shape, "kio", groups, mirrored, False, conv.allows_tf32(features)
    )


@_operator("(Tensor features, Tensor table, bool like_spconv) -> Tensor")
def max_pool(features: Tensor, table: Tensor, from_zero: bool) -> Tensor:
    return _kernels.pool_max(features, table, from_zero, from_zero)


@_operator("(Tensor features, Tensor table, bool like_spconv, Tensor grad) -> Tensor")
def max_pool_gradient(features: Tensor, table: Tensor, from_zero: bool, grad: Tensor) -> Tensor:
    return _kernels.pool_max_gradient(features, table, from_zero, from_zero, grad)


@_operator("(Tensor features, Tensor table, Tensor weights) -> Tensor")
def blend_rows(features: Tensor, table: Tensor, weights: Tensor) -> Tensor:
    return _kernels.weighted_gather(features, table, weights, False)


@_operator("(Tensor values, Tensor table, Tensor weights, SymInt inputs) -> Tensor")
def spread_rows(values: Tensor, table: Tensor, weights: Tensor, inputs: int) -> Tensor:
    return _kernels.weighted_scatter(values, table, weights, inputs, 1).squeeze(2)


@_operator("(Tensor points, Tensor boxes, bool every) -> Tensor")
def points_in_boxes(points: Tensor, boxes: Tensor, every: bool) -> Tensor:
    return (_kernels.boxes_holding if every else _kernels.first_box)(points, boxes)


@_operator("(Tensor given, Tensor stored, Tensor slots) -> (Tensor, Tensor)")
def find_keys(given: Tensor, stored: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    numbers = torch.arange(stored.numel(), dtype=torch.int32, device=stored.device)
    entries, found = _kernels.hash_query(given, stored, numbers, slots)
    return torch.where(found, entries, -1), found


@_operator(
    "(Tensor given, SymInt size, bool relink, Tensor(a3!) stored, Tensor(a4!) slots) "
    "-> (Tensor, Tensor)"
)
def insert_keys(
    given: Tensor, size: int, relink: bool, stored: Tensor, slots: Tensor
) -> tuple[Tensor, Tensor]:
    if relink:
        slots.copy_(_kernels.hash_index(stored, size))
    total = slots.new_empty(1, dtype=torch.int64)
    _kernels.hash_insert(given, None, size, stored, slots.new_empty(stored.shape), slots, total)
    return find_keys(given, stored, slots)[0], total[0].cpu()


@_operator("(Tensor given, Tensor entries, Tensor(a2!) stored) -> ()")
def store_last(given: Tensor, entries: Tensor, stored: Tensor) -> None:
    if given.ndim != 1 or given.shape != entries.shape or stored.ndim != 1:
        raise ValueError("given and entries must have one shape [N], and stored the shape [M]")
    positions = torch.arange(1, given.shape[0] + 1, dtype=torch.float64, device=given.device)
    last = scatter.scatter(positions, entries, stored.shape[0], "max").long() - 1
    bits = torch.int32 if stored.itemsize == 4 else torch.int64
    fresh = scatter.gather(given.view(bits), last, check=False)
    stored.view(bits).copy_(torch.where(last >= 0, fresh, stored.view(bits)))

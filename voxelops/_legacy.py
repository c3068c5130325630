"""The module paths, operator schemas and tensor states in the files of earlier releases.

`tests/stored/` opens such files.
"""

import itertools
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from voxelops import _kernels, sparse
from voxelops._ops import conv, grouping, lookup, maps, points, sampling, scatter
from voxelops._runtime.operators import count, library
from voxelops.sparse.coordinates import Coordinates, Lineage, Parent
from voxelops.sparse.grids import Frame
from voxelops.sparse.status import Status

F = TypeVar("F", bound=Callable[..., Any])

_MOVED = {
    "_ops.boxes": ("_boxes", "_nms"),
    "_ops.conv": ("_conv",),
    "_ops.hash": ("_hash",),
    "_ops.maps": ("_geometry", "_maps"),
    "_ops.pool": ("_pool",),
    "_ops.scatter": ("_gather_points", "_scatter"),
    "_ops.sort": ("_sort", "_unique"),
    "_ops.splat": ("_volumes",),
    "_ops.voxels": ("_grid", "_voxels"),
    "_runtime.checks": ("_tables",),
    "_runtime.info": ("_info",),
    "inference": ("nn._inference",),
    "inference.blocks": ("nn._inference.blocks",),
    "inference.classes": ("nn._inference.classes",),
    "inference.layers": ("nn._inference.layers",),
}
for _new, _names in _MOVED.items():
    sys.modules.update({f"voxelops.{old}": import_module(f"voxelops.{_new}") for old in _names})
vars(points).update(farthest_points=sampling.farthest_points, group_points=grouping.group_points)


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
def strided_table(coords: Tensor, shape: Any, out_shape: Any, batch: Any, *rest: Any) -> Any:
    kernel, stride, padding, dilation, transposed, check = rest
    window = kernel, stride, padding, dilation, transposed
    return _kernels.strided_map(coords, shape, batch, out_shape, *window, check, None)[:2]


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
    features: Tensor, matrices: Tensor, bias: Any, table: Tensor, _: Tensor, mirrored: bool
) -> Tensor:
    """`matrices` is [K, groups, Cin, Cout], and most often a view of a weight in torch's layout."""
    weight, tf32 = matrices.permute(1, 3, 2, 0), conv.allows_tf32(features, conv.cudnn_tf32)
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
    tf32 = conv.allows_tf32(features, conv.cudnn_tf32)
    return _kernels.sparse_conv_gradient(
        features, grad, table, shape, "kio", groups, mirrored, False, tf32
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


class _Sites:
    """Attributes only: `coords`, `shape` and `batch_size`."""


class _Step(NamedTuple):
    map: maps.KernelMap
    before: Any
    after: Any
    window: Any = None


_stored_sparse = ModuleType("voxelops._sparse")
vars(_stored_sparse).update(vars(sparse), Sites=_Sites, Step=_Step, __name__="voxelops._sparse")
sys.modules.update({f"voxelops._sparse{end}": _stored_sparse for end in ("", ".sites", ".joining")})


def tensor_state(state: dict[str, Any]) -> dict[str, Any]:
    """A tensor stored the map of each strided layer, and from version 2 on its window."""
    status = Status(*state["padding"]) if "padding" in state else None
    lineage, batch_size = (
        Lineage(Frame((1,) * len(state["spatial_shape"])), status),
        state["batch_size"],
    )
    for map, stored in itertools.zip_longest(state["steps"], state.get("windows", ())):
        above = Coordinates.of(map.in_coords, map.in_shape, batch_size, lineage)
        window = maps.Geometry(*stored) if stored else _window_of(map, above)
        lineage = Lineage(above.frame.after(window), status, Parent(above, window))
    sites = Coordinates.of(state["coords"], tuple(state["spatial_shape"]), batch_size, lineage)
    return {"features": state["features"], "sites": sites.__getstate__()}


def _window_of(map: maps.KernelMap, inputs: Coordinates) -> maps.Geometry:
    """The first window that gives this map."""
    rows, offsets = (map._table >= 0).nonzero().unbind(1)
    ends = map.in_coords[map._table[rows, offsets], 1:].T, map.out_coords[rows, 1:].T
    fine, coarse = ends[::-1] if map.transposed else ends
    axes = []
    for at, start, k in zip(
        fine, coarse, torch.unravel_index(offsets, map.kernel_size), strict=True
    ):
        links = torch.stack([at, start, k]).unique(dim=1)
        sizes = itertools.product(range(1, 33), repeat=2)
        pads = (
            (s, d, (s * links[1] + d * links[2] - links[0]).unique().tolist()) for s, d in sizes
        )
        axes.append(
            [(s, max(p, default=0), d) for s, d, p in pads if len(p) < 2 and min([0, *p]) == 0]
        )
    kind, zeros = "transposed" if map.transposed else "regular", (0,) * len(axes)
    for chosen in itertools.product(*axes):
        stride, padding, dilation = zip(*chosen, strict=True)
        window = maps.Geometry(kind, map.kernel_size, stride, padding, dilation, zeros)
        table = lookup.map_onto(
            inputs.cells, inputs.shape, inputs.batch_size, map.out_coords, window
        )
        if torch.equal(table, map._table):
            return window
    raise ValueError("this stored tensor has come through a stride or dilation above 32")


def spconv_state(x: Any, state: dict[str, Any]) -> None:
    """Each key stored a step, its window and the input's sites. mmcv's own stored index pairs."""

    def sites(old: Any, like: Any) -> Coordinates:
        made = Coordinates.of(old.coords, old.shape, old.batch_size, like)
        made.distinct()
        return made

    coords = state["_coords" if "_coords" in state else "indices"]
    x.__init__(state["features"], coords, state["spatial_shape"], state["batch_size"])
    vars(x).update({name: state[name] for name in vars(x).keys() & state.keys() - {"_sites"}})
    x.indice_dict = {}
    for key, data in state["indice_dict"].items():
        if hasattr(data, "window"):
            step, window, given = data
            inputs = sites(given, x._sites)
            outputs = inputs if data.is_subm else sites(step.after, x._sites)
            x.indice_dict[key] = type(data)(outputs, window, inputs)

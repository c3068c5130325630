"""Calls that between them reach every native op, and each kind of convolution kernel."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import voxelops as vx
from voxelops import _kernels
from voxelops._ops import stacked
from voxelops._ops.scatter import checked_index


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]
    tensors: tuple[Tensor, ...]
    backward: bool = True
    tf32: bool = False


class Inputs:
    """Seeded tensors on the CPU. `coords` fill a fifth of a batch of two cubes."""

    def __init__(self, rows: int) -> None:
        self.rows, self._random = rows, torch.Generator().manual_seed(0)
        self.side = int((2.5 * rows) ** (1 / 3)) + 2
        self.shape = (self.side,) * 3
        cells = torch.randperm(2 * self.side**3, generator=self._random)[:rows].sort().values
        axes = [cells // self.side**power % self.side for power in (3, 2, 1, 0)]
        self.coords = torch.stack(axes, 1).int()

    def floats(self, *shape: int, low: float = -1, high: float = 1) -> Tensor:
        return torch.empty(shape, dtype=torch.float32).uniform_(low, high, generator=self._random)

    def ints(self, low: int, high: int, *shape: int) -> Tensor:
        return torch.randint(low, high, shape, generator=self._random)

    def boxes(self, count: int, columns: int) -> Tensor:
        values = self.floats(count, columns, low=0.5, high=2)
        values[:, :2] *= count**0.5
        if columns == 4:
            values[:, 2:] += values[:, :2]
        return values


def _voxels(data: Inputs) -> Iterator[Case]:
    n, grid = data.rows, vx.VoxelGrid([2 / data.side] * 3, [-1] * 3 + [1] * 3)
    clouds = data.floats(n, 4, high=1.1), data.floats(n // 2, 4, high=-0.5)
    yield Case("voxelize", lambda *p: vx.voxelize(p, grid, 5, n), clouds)
    yield Case("voxelize, means", lambda *p: vx.voxelize(p, grid, None, reduce="mean"), clouds)
    yield Case(
        "VoxelGrid.around", lambda *p: vx.voxelize(p, vx.VoxelGrid.around(p, 0.1), 5), clouds
    )
    yield Case("voxel_coords", lambda *p: vx.voxel_coords(p, vx.VoxelGrid.around(p, 0.1)), clouds)

    def padded(points: Tensor, weight: Tensor) -> Any:
        voxels = vx.voxelize(points, grid, 5, n, reduce="mean", pad=True)
        x = vx.SparseTensor(voxels.features, voxels.coords, grid.shape, 1, capacity=n)
        layer = vx.nn.SparseConv3d(4, 8, 2, 2, bias=False).eval()
        y = torch.func.functional_call(layer, {"weight": weight}, x)
        return y.dense(), y.overflow

    yield Case("fixed capacity", padded, (clouds[0], data.floats(8, 4, 2, 2, 2)), backward=False)


def _run(model: torch.nn.Module, shape: Sequence[int], coords: Tensor, features: Tensor) -> Any:
    x = vx.SparseTensor(features, coords, shape, 2)
    return copy.deepcopy(model).to(features.device, features.dtype)(x).features


def _convolutions(data: Inputs) -> Iterator[Case]:
    def mapped(coords: Tensor, kind: str) -> vx.KernelMap:
        size, stride = (2, 2) if kind == "transposed" else (3, 1 + (kind == "regular"))
        return vx.kernel_map(coords, data.shape, size, stride, kind=kind)

    def tables(kind: str, coords: Tensor) -> Any:
        found = mapped(coords, kind)
        return found.out_coords, found.neighbors, found.reverse

    def convolve(kind: str, groups: int, coords: Tensor, x: Tensor, w: Tensor, b: Tensor) -> Any:
        return vx.sparse_conv(x, w, mapped(coords, kind), b, groups)

    for kind in ("submanifold", "regular", "transposed"):
        yield Case(f"kernel_map, {kind}", partial(tables, kind), (data.coords,))
    # Shapes: narrow rows, tall tiles, and few rows with wide channels.
    shapes = [(1, 4, 16, 1, "submanifold"), (1, 16, 96, 1, "submanifold")]
    shapes += [(40, 128, 64, 1, "submanifold"), (4, 24, 40, 2, "regular")]
    for name in ("float16", "bfloat16", "TF32", "float32", "float64"):
        dtype = getattr(torch, name, torch.float32)
        for share, cin, cout, groups, kind in [*shapes, (1, 8, 8, 8, "regular")]:
            coords = data.coords[: data.rows // share + 1]
            sizes = (len(coords), cin), (cout, cin // groups, 3, 3, 3), (cout,)
            tensors = coords, *(data.floats(*size).to(dtype) for size in sizes)
            label = f"sparse_conv, {name}, {cin} to {cout}" + f" in {groups} groups" * (groups > 1)
            yield Case(label, partial(convolve, kind, groups), tensors, tf32=name == "TF32")

    first, second = ((vx.nn.SubMConv3d(16, 16, 3), torch.nn.BatchNorm1d(16)) for _ in range(2))
    # No ReLU: rounding could put a value on the other side of it, and so change a gradient.
    model = vx.nn.Residual(vx.nn.SparseSequential(*first, *second))
    for parameter in model.parameters():
        parameter.data = data.floats(*parameter.shape) / 8
    for name in ("float16", "float32"):
        rows = data.coords, data.floats(data.rows, 16).to(getattr(torch, name))
        yield Case(f"training with batch norms, {name}", partial(_run, model, data.shape), rows)

    pooled = data.coords, data.floats(data.rows, 12)
    yield Case("sparse_max_pool", lambda c, x: vx.sparse_max_pool(x, mapped(c, "regular")), pooled)
    yield Case("sparse_avg_pool", lambda c, x: vx.sparse_avg_pool(x, mapped(c, "regular")), pooled)


def _inference(data: Inputs) -> Iterator[Case]:
    first, second = vx.nn.SubMConv3d(16, 40, 3), vx.nn.SubMConv3d(40, 40, 3)
    model = vx.nn.SparseSequential(first, torch.nn.ReLU(), vx.nn.Residual(second)).float()
    for parameter in model.parameters():
        parameter.data = data.floats(*parameter.shape) / 8
    features = data.floats(data.rows, 16)
    int8 = vx.quantize(model, [vx.SparseTensor(features, data.coords, data.shape, 2)])
    for name, made in (("freeze", vx.freeze(model)), ("quantize", int8)):
        for dtype in ("float16", "float32"):
            tensors = data.coords, features.to(getattr(torch, dtype))
            yield Case(f"{name}, {dtype}", partial(_run, made, data.shape), tensors, backward=False)

    def prefolded(coords: Tensor, features: Tensor, weight: Tensor, affine: Tensor) -> Any:
        """The ops that C programs and stored graphs call."""
        table = vx.kernel_map(coords, data.shape, 3, kind="submanifold").neighbors.T
        ops, rest = torch.ops.voxelops, (affine, None, table, "oik", 1, (0.5, -9, 9))
        rounded = [ops.round_to_int8(values, 0.1) for values in (features, weight)]
        floats = ops.frozen_conv(features, weight, *rest, False)
        return floats, ops.int8_conv(*rounded, *rest, features, 1, 1)

    operands = data.coords, features, data.floats(40, 16 * 27) / 8, data.floats(2, 40)
    yield Case("folded by the caller", prefolded, operands, backward=False)


def _tables(data: Inputs) -> Iterator[Case]:
    def hash_table(keys: Tensor, values: Tensor) -> Any:
        table = vx.HashTable(keys.dtype, values.dtype, device=keys.device)
        table.insert(keys[::2], values[::2])
        table.insert(keys, values)
        return table.query(keys + 1), table.update(keys - 1, values), table.items()

    n, size = data.rows, data.rows // 9 + 1
    rows, index = data.floats(n, 9), data.ints(-1, size, n)
    cells = data.ints(-1, data.side // 2, n, 4)
    yield Case("HashTable", hash_table, (data.ints(-n, n, n), data.ints(0, 99, n)))
    yield Case("sort_by_key", vx.sort_by_key, (data.ints(-(2**40), 2**40, n),))
    yield Case("count_bits", vx.count_bits, (data.ints(-(2**40), 2**40, n),))
    yield Case("unique_coords", partial(vx.unique_coords, drop_negative=True), (cells,))
    yield Case("dynamic_scatter", vx.dynamic_scatter, (rows, cells))
    yield Case("gather", vx.gather, (rows, index))
    for reduce in ("sum", "mean", "max"):
        scatter = partial(vx.scatter, size=size, reduce=reduce)
        yield Case(f"scatter, {reduce}", scatter, (rows, index))
    yield Case("gather_points", vx.gather_points, (data.floats(2, 5, n), data.ints(0, n, 2, n)))
    splat = partial(vx.points_to_volumes, shape=data.shape, normalize=False)
    yield Case("points_to_volumes", splat, (data.floats(2, n, 3), data.floats(2, n, 3)))


def _boxes(data: Inputs) -> Iterator[Case]:
    count = data.rows // 4 + 1
    for overlap, columns in ((vx.box_iou, 4), (vx.box_iou_rotated, 5), (vx.box_iou_3d, 7)):
        pair = data.boxes(count // 9 + 1, columns), data.boxes(count // 9 + 2, columns)
        yield Case(overlap.__name__, overlap, pair)
    for suppress, columns in ((vx.nms, 4), (vx.nms_rotated, 5)):
        scored = data.boxes(count, columns), data.floats(count)
        yield Case(suppress.__name__, partial(suppress, threshold=0.1), scored)
    points = data.floats(data.rows, 3, low=0, high=8) * torch.tensor([1, 1, 0.25])
    for mode in ("first", "all"):
        holding = partial(vx.points_in_boxes, mode=mode)
        yield Case(f"points_in_boxes, {mode}", holding, (points, data.boxes(16, 7)))


def _points(data: Inputs) -> Iterator[Case]:
    def interpolate(features: Tensor, points: Tensor, queries: Tensor) -> Any:
        return vx.interpolate(features, points.detach(), queries.detach())

    def segments(src: Tensor, index: Tensor, offsets: Tensor) -> Any:
        won = vx.scatter(src, index, 7, "max", return_index=True)
        index = checked_index(index, 7)
        return won, vx.scatter_softmax(src, index, 7), vx.segment_reduce(src, offsets, "mean")

    n, few = data.rows // 2 + 3, data.rows // 40 + 2
    points, queries, features = data.floats(2, n, 3), data.floats(2, few, 3), data.floats(2, n, 5)
    yield Case("farthest_points", partial(vx.farthest_points, count=few), (points,))
    yield Case("knn", partial(vx.knn, k=8), (points, queries))
    yield Case("ball_query", partial(vx.ball_query, radius=0.2, k=16), (points, queries))
    yield Case("PointIndex", lambda a, b: vx.PointIndex(a).knn(b, 3), (points, queries))
    yield Case("group_points", vx.group_points, (features, data.ints(-1, n, 2, few, 4)))
    yield Case("interpolate", interpolate, (features, points, queries))
    yield Case("serialize", partial(vx.serialize, order="hilbert"), (data.coords,))
    ragged = features[0], data.ints(-1, 7, n), torch.tensor([0, n // 3, n])
    yield Case("scatter_softmax, segment_reduce", segments, ragged)

    inside, boxes = (points[0] + 1) * torch.tensor([3, 3, 1]), data.boxes(9, 7)
    yield Case("roi_aware_pool", partial(vx.roi_aware_pool, size=3), (inside, features[0], boxes))
    yield Case("roi_point_pool", partial(vx.roi_point_pool, count=16), (inside, boxes))
    cells = data.ints(-1, 21, n, 2, 3) % torch.tensor([2, 99, 99])
    yield Case(
        "bev_pool",
        lambda x, coords, depth: vx.bev_pool(x, coords, (20, 20), 2, depth=depth),
        (features[0], cells, data.floats(n, 2)),
    )


def _stacked(data: Inputs) -> Iterator[Case]:
    def searches(points: Tensor, queries: Tensor, coords: Tensor, table: Tensor) -> Any:
        ends = [torch.tensor([0, len(x) // 2, len(x)], device=x.device) for x in (points, queries)]
        clouds = points, ends[0], queries, ends[1]
        triples, starts = _kernels.local_points(*clouds, 0.7, True, 16, (2, 2, 2), False)
        spans = torch.stack([starts[:-1], starts.diff()], 1)
        nearest = _kernels.nearest_listed(points, queries[:, None], triples[:, 0], spans)
        near = _kernels.voxel_query(points, queries, coords, table, (1, 1, 1), 0.9, 8)
        return triples, nearest, near

    n, few = data.rows // 2 + 3, data.rows // 40 + 2
    features, rows = data.floats(2, n, 19), data.ints(-1, n, 2, few, 3)
    yield Case("the drop-ins' grouping", stacked.group_channels, (features[0], rows[0]))
    blend = stacked.blend_channels
    yield Case("the drop-ins' interpolation", blend, (features, rows, data.floats(2, few, 3)))
    table = data.ints(-1, n, 2, *data.shape).int()
    tensors = data.floats(n, 3), data.floats(few, 3), data.coords[:few], table
    yield Case("the drop-ins' searches", searches, tensors, backward=False)


def _sparse_tensors(data: Inputs) -> Iterator[Case]:
    def toolkit(features: Tensor, coords: Tensor, keep: Tensor, positions: Tensor) -> Any:
        x = vx.SparseTensor(features, coords, data.shape, 2)
        pruned = x.prune(keep)
        pooled = vx.nn.SparseAvgPool3d(3, 1, 1)(x, sites=pruned)
        return pooled.features, pruned.at(coords), x.sample(positions.detach())

    def labelled(labels: Tensor, points: Tensor) -> Any:
        grid = vx.VoxelGrid([4 / data.side] * 3, [-1] * 3 + [1] * 3)
        return vx.voxel_labels(labels, vx.voxelize(points, grid, 1))

    n = data.rows
    positions = data.coords + data.floats(n, 4) * torch.tensor([0, 1, 1, 1])
    tensors = data.floats(n, 6), data.coords, data.floats(n) > 0, positions
    yield Case("prune, at, sample, given sites", toolkit, tensors)
    yield Case("voxel_labels", labelled, (data.ints(-1, 4, n), data.floats(n, 3)))


def all_cases(rows: int) -> Iterator[Case]:
    data = Inputs(rows)
    families = _voxels, _convolutions, _inference, _sparse_tensors, _tables, _boxes, _points
    for family in (*families, _stacked):
        yield from family(data)

"""A valid random call of every public op, for the tests that sweep the whole library.

Each maker takes a generator and a size, and returns a function with its keyword arguments.
"""

import copy
from functools import partial

import numpy as np
import torch

import voxelops as vx
from tests.support import composed_calls, internals, references
from tests.support.draws import FLOATS, floats, ints, pick


def cloud(rng, n):
    ndim = pick(rng, 1, 2, 3, 4)
    points = floats(rng, n, ndim + pick(rng, 0, 1, 3), dtype=pick(rng, *FLOATS))
    return {"points": points, "size": [(3 / (n + 9)) ** (1 / ndim)] * ndim}


def grid_of(size):
    ndim = len(size) if isinstance(size, list) else 1
    return vx.VoxelGrid(size, [-0.9] * ndim + [0.9] * ndim)


def voxelize(rng, n):
    options = pick(
        rng, {}, {"fill": "mean"}, {"reduce": "mean"}, {"reduce": "mean", "max_points": None}
    )
    limits = {"max_points": pick(rng, 1, 4), "max_voxels": pick(rng, None, n // 4)}

    aligned = pick(rng, False, True)

    def call(points, size, **options):
        grid = grid_of(size)
        if aligned:
            grid = vx.VoxelGrid.around(np.zeros((1, grid.ndim)), [0.1] * grid.ndim)
        return vx.voxelize([points, points], grid, **options)

    return call, cloud(rng, n) | limits | options


def voxel_coords(rng, n):
    def call(points, size):
        grid = grid_of(size)
        aligned = vx.VoxelGrid.around(np.zeros((1, grid.ndim)), [0.1] * grid.ndim)
        return vx.voxel_coords(points, grid), vx.voxel_coords(points, aligned)

    return call, cloud(rng, n)


def sites(rng, n):
    kind, ndim = pick(rng, "submanifold", "regular", "transposed"), pick(rng, 1, 2, 3)
    window, shape = references.random_window(rng, ndim, kind)
    shape = tuple(size + int(n ** (1 / ndim)) for size in shape)
    return window | {
        "coords": references.random_sites(rng, shape, n),
        "spatial_shape": shape,
        "kind": kind,
        "batch_size": pick(rng, None, 2),
        "check": pick(rng, True, False),
    }


def kernel_map(rng, n):
    def call(**arguments):
        m = vx.kernel_map(**arguments)
        return m.out_coords, m.neighbors, m.reverse, m.masks(), m.pairs(), m.inverse().masks()

    return call, sites(rng, n)


def sparse_conv(rng, n):
    where, dtype = sites(rng, n), pick(rng, *FLOATS)
    groups, cin, cout = pick(rng, (1, 3, 5), (1, 16, 16), (2, 4, 6), (3, 3, 3), (1, 9, 35))
    channels = (cin, cout // groups) if where["kind"] == "transposed" else (cout, cin // groups)

    def call(features, weight, bias, groups, **where):
        return vx.sparse_conv(features, weight, vx.kernel_map(**where), bias, groups)

    return call, where | {
        "features": floats(rng, n, cin, dtype=dtype),
        "weight": floats(rng, *channels, *where["kernel_size"], dtype=dtype),
        "bias": floats(rng, cout, dtype=dtype),
        "groups": groups,
    }


def trained(rng, n):
    def call(features, coords, shape):
        like = features.dtype if features.dtype in FLOATS else dtype
        x = vx.SparseTensor(features, coords, shape, 2)
        return copy.deepcopy(model).to(features.device, like)(x).features

    def unit():
        conv = vx.nn.SubMConv2d(channels, channels, 3, groups=groups)
        return conv, torch.nn.BatchNorm1d(channels), torch.nn.ReLU()

    shape, dtype = (3, n + 2), pick(rng, *FLOATS)
    channels, groups = pick(rng, (16, 1), (12, 2), (5, 1), (4, 4))
    residual = vx.nn.Residual(vx.nn.SparseSequential(*unit()[:2]))
    model = vx.nn.SparseSequential(*unit(), residual, torch.nn.ReLU())
    for parameter in model.parameters():
        parameter.data = floats(rng, *parameter.shape)
    coords = references.random_sites(rng, shape, n + (n == 1))  # torch's norms refuse one row
    features = floats(rng, len(coords), channels, dtype=dtype)
    return call, {"features": features, "coords": coords, "shape": shape}


def frozen(rng, n, int8=False):
    def call(features, coords, shape):
        x = vx.SparseTensor(features.detach(), coords, shape, 2)
        like = features.dtype if features.dtype in FLOATS else dtype
        return model.to(features.device, like)(x).features

    shape, dtype, groups = (3, n + 1), pick(rng, *FLOATS), pick(rng, 1, 2, 1 if int8 else 16)
    first, second = (vx.nn.SubMConv2d(16, 16, 3, groups=groups) for _ in range(2))
    model = vx.nn.SparseSequential(first, torch.nn.ReLU(), vx.nn.Residual(second)).to(dtype)
    for parameter in model.parameters():
        parameter.data = floats(rng, *parameter.shape, dtype=dtype)
    sample = floats(rng, 16, 16, dtype=dtype), references.random_sites(rng, (4, 4), 16), (4, 4), 2
    model = vx.quantize(model, [vx.SparseTensor(*sample)]) if int8 else vx.freeze(model)
    coords = references.random_sites(rng, shape, n)
    return call, {"features": floats(rng, n, 16, dtype=dtype), "coords": coords, "shape": shape}


def quantized(rng, n):
    return frozen(rng, n, int8=True)


def epilogues(rng, n):
    """The ops as C programs and stored graphs call them."""

    def call(features, weight):
        affine, table = (t.to(features.device) for t in constants)
        features, weight, ops = features.detach(), weight.detach(), internals.kernels
        reading = None, table, "oik", 1, (0.5, -9, 9)
        wide = affine.to(torch.promote_types(features.dtype, affine.dtype))
        norm, step = (affine[1], affine[0], affine[0].abs(), None, None, 0.5), affine[0, :1]
        fused = ops.fused_conv(features, weight, 40, *norm, *reading, False, True)
        rounded = [ops.round_to_int8(values, 0.1) for values in (features, weight)]
        return (
            fused,
            ops.fused_int8_conv(*rounded, affine[0], step, *norm, None, *reading, step, step, True),
            ops.frozen_conv(features, weight, wide, *reading, False),
            ops.int8_conv(*rounded, affine, *reading, features, 1, 1),
        )

    table = torch.from_numpy(rng.integers(-1, n, (n, 3))).int()
    constants = floats(rng, 2, 40), table
    return call, {"features": floats(rng, n, 9), "weight": floats(rng, 40, 27)}


def sparse_pool(rng, n):
    def call(features, **where):
        mapped = vx.kernel_map(**where)
        return vx.sparse_max_pool(features, mapped), vx.sparse_avg_pool(features, mapped)

    features = floats(rng, n, pick(rng, 1, 5, 33), dtype=pick(rng, *FLOATS))
    return call, sites(rng, n) | {"features": features}


def hand_made_map(rng, n):
    def call(neighbors, edit, coords, features, weight):
        mapped = vx.KernelMap(neighbors, coords, [n + 1], coords, [n + 1], 2)
        before = vx.sparse_conv(features.detach(), weight.detach(), mapped)
        mapped.neighbors[:, :1] = (edit + 2**31) % 2**32 - 2**31 if isinstance(edit, int) else -1
        pooled = vx.sparse_max_pool(features, mapped.inverse())
        return before, vx.sparse_conv(features, weight, mapped), pooled

    return call, {
        "neighbors": torch.tensor(np.stack([rng.permutation(n), rng.permutation(n) - 1])).int(),
        "edit": -1,
        "coords": ints(rng, 0, n + 1, n, 2),
        "features": floats(rng, n, 3),
        "weight": floats(rng, 2, 3, 2),
    }


def sparse_tensor(rng, n):
    def call(features, coords, other, shape, batch_size):
        x, y = (vx.SparseTensor(features, c, shape, batch_size) for c in (coords, other))
        total = x + y
        return total.features, total.coords, x.dense(), vx.nn.SparseGlobalAvgPool()(x)

    shape = (3, n + 1)
    coords, other = (references.random_sites(rng, shape, n) for _ in range(2))
    arguments = {"coords": coords, "other": other, "shape": shape, "batch_size": 2}
    return call, arguments | {"features": floats(rng, n, 3)}


def sparse_toolkit(rng, n):
    def call(features, coords, other, keep, positions, shape, batch_size):
        x, y = (vx.SparseTensor(features, c, shape, batch_size) for c in (coords, other))
        pooled = vx.nn.SparseAvgPool2d(3, 1, 1)(x, sites=y)
        joined = vx.collate(vx.cat([pooled, y]).prune(keep).unbind())
        return joined.features, joined.coords, x.at(other), x.sample(positions)

    _, arguments = sparse_tensor(rng, n)
    positions = arguments["other"] + floats(rng, n, 3) * torch.tensor([0, 1, 1])
    return call, arguments | {"keep": floats(rng, n) > 0, "positions": positions}


def voxel_labels(rng, n):
    def call(points, size, labels, ignore):
        return vx.voxel_labels(labels, vx.voxelize(points, grid_of(size), 1), ignore)

    return call, cloud(rng, n) | {"labels": ints(rng, -1, 4, n), "ignore": pick(rng, -1, 2)}


def hash_table(rng, n):
    def call(keys, values, asked, capacity):
        table = vx.HashTable(*dtypes, capacity=capacity, device=keys.device)
        table.insert(keys, values)
        results = table.query(asked), table.update(asked, values), table.items()
        table.assign_arange_()
        numbered = table.items()
        table.clear()
        return results, numbered, table.query(keys)

    keys, values = ints(rng, -n - 1, n, n), ints(rng, 0, 99, n)
    dtypes = keys.dtype, values.dtype
    return call, {"keys": keys, "values": values, "asked": keys.flip(0) + 1, "capacity": 0}


def sort_by_key(rng, n):
    arguments = {
        "keys": ints(rng, -(2**31), 2**31, n),
        "values": pick(rng, None, ints(rng, 0, 9, n)),
    }
    return vx.sort_by_key, arguments | {"mask": pick(rng, None, 0xF0F)}


def count_bits(rng, n):
    return vx.count_bits, {"x": ints(rng, -(2**31), 2**31, n)}


def unique_coords(rng, n):
    def call(coords):
        return vx.unique_coords(coords), vx.unique_coords(coords, drop_negative=True)

    return call, {"coords": ints(rng, -1, 12, n, pick(rng, 2, 4, 5))}


def rows(rng, n):
    return floats(rng, n, pick(rng, 1, 5, 33), dtype=pick(rng, *FLOATS))


def gather(rng, n):
    return vx.gather, {"src": rows(rng, n), "index": ints(rng, -1, n, 2 * n), "fill": 3}


def scatter(rng, n):
    size = pick(rng, 1, n // 3 + 1)
    arguments = {"src": rows(rng, n), "index": ints(rng, -1, size, n), "size": size}
    return vx.scatter, arguments | {"reduce": pick(rng, "sum", "mean", "max", "min")}


def dynamic_scatter(rng, n):
    arguments = {"features": rows(rng, n), "coords": ints(rng, -1, 6, n, 4)}
    return vx.dynamic_scatter, arguments | {"reduce": pick(rng, "sum", "mean", "max")}


def gather_points(rng, n):
    features = floats(rng, 2, 5, n + 1, dtype=pick(rng, *FLOATS))
    return vx.gather_points, {"features": features, "index": ints(rng, 0, n + 1, 2, n)}


def points_to_volumes(rng, n):
    dtype = pick(rng, *FLOATS)
    return vx.points_to_volumes, {
        "points": floats(rng, 2, n, 3, dtype=dtype, low=-1.2, high=1.2),
        "features": floats(rng, 2, n, pick(rng, 1, 3, 6), dtype=dtype),
        "shape": (5, 4, 6),
        "mode": pick(rng, "trilinear", "nearest"),
        "mask": pick(rng, None, floats(rng, 2, n) > -0.5),
        "grid_sizes": pick(rng, None, ints(rng, 1, 5, 2, 3)),
        "align_corners": pick(rng, True, False),
        "normalize": pick(rng, True, False),
    }


def boxes(rng, n, columns, dtype=torch.float32):
    values = floats(rng, n, columns, low=0.2, high=2)
    values[:, :2] *= 1 + n**0.5 / 2
    if columns == 4:
        values[:, 2:] += values[:, :2]
    return values.to(dtype)


def box_iou(rng, n):
    op, columns = pick(rng, (vx.box_iou, 4), (vx.box_iou_rotated, 5), (vx.box_iou_3d, 7))
    aligned, dtype = pick(rng, True, False), pick(rng, *FLOATS)
    a = boxes(rng, n, columns, dtype)
    b = a + floats(rng, n, columns, dtype=dtype) / 9
    arguments = {"a": a, "b": b if aligned else b[:9], "aligned": aligned}
    return op, arguments | {"mode": pick(rng, "iou", "iof", "overlap")}


def nms(rng, n):
    op, columns = pick(rng, (vx.nms, 4), (vx.nms_rotated, 5), (vx.nms_rotated, 7))
    n = min(n, 1500)
    return op, {
        "boxes": boxes(rng, n, columns, pick(rng, *FLOATS)),
        "scores": floats(rng, n).round(decimals=1),
        "threshold": pick(rng, 0.0, 0.1),
        "groups": pick(rng, None, ints(rng, 0, 3, n)),
        "max_keep": pick(rng, None, n // 2),
    }


def points_in_boxes(rng, n):
    def call(points, boxes, mode):
        return vx.points_in_boxes(points, boxes), vx.points_in_boxes(points, boxes, mode=mode)

    arguments = {"points": floats(rng, n, 3, low=0, high=4), "boxes": boxes(rng, min(n, 9), 7)}
    return call, arguments | {"mode": "all"}


def search(rng, n):
    """Points in 2, 3 or 5 dimensions, and a few queries."""
    d, dtype = pick(rng, 2, 3, 3, 5), pick(rng, *FLOATS)
    sizes = {"points": n // 2 + n % 2, "queries": min(n, 4) + n // 250}
    return {name: floats(rng, 2, size, d, dtype=dtype) for name, size in sizes.items()}


def farthest_points(rng, n):
    def call(points, count, start):
        return vx.farthest_points(points, count if count in range(9) else -1, start=start)

    return call, {"points": search(rng, n)["points"], "count": 4, "start": pick(rng, 0, 1)}


def neighbors(rng, n):
    def call(points, queries, k, radius, p):
        k = k if k in range(99) else -1  # any other would take gigabytes
        return vx.knn(points, queries, k, p=p), vx.ball_query(points, queries, radius, k, p=p)

    return call, search(rng, n) | {"k": pick(rng, 1, 5), "radius": 0.5, "p": pick(rng, 2, 2, 1)}


def interpolate(rng, n):
    def call(features, points, queries):
        return vx.interpolate(features, points.detach(), queries.detach())

    where = search(rng, n)
    features = floats(rng, *where["points"].shape[:2], 5, dtype=pick(rng, *FLOATS))
    return call, where | {"features": features}


def roi_pool(rng, n):
    def call(points, features, boxes, reduce):
        pooled = vx.roi_aware_pool(points, features, boxes, (2, 1, 3), reduce, max_points=9)
        return pooled, vx.roi_point_pool(points, boxes, 4), vx.roi_cells(points, boxes, 2)

    arguments = {"points": floats(rng, n, 3, low=0, high=4), "boxes": boxes(rng, min(n, 5), 7)}
    return call, arguments | {"features": rows(rng, n), "reduce": pick(rng, "max", "mean")}


def bev_pool(rng, n):
    def call(features, coords, depth):
        return vx.bev_pool(features, coords, (30, 40), 2, depth=depth)

    coords = ints(rng, -1, 41, n, 2, 3)
    coords[..., 0] %= 2
    return call, {"features": rows(rng, n), "coords": coords, "depth": floats(rng, n, 2)}


def serialize(rng, n):
    arguments = {"coords": ints(rng, 0, 99, n, pick(rng, 2, 4, 5)), "bits": 9}
    return partial(vx.serialize, check=False), arguments | {"order": pick(rng, "z", "hilbert")}


def segments(rng, n):
    def call(src, index):
        shares = vx.scatter_softmax(src, index, 7, check=False)
        offsets = torch.tensor([0, len(src) // 3, len(src)], device=src.device)
        won = vx.scatter(src, index, 7, "max", check=False, return_index=True)
        rows = internals.checked_index(torch.arange(len(src), device=src.device) - 1, len(src))
        return rows, shares, won, vx.segment_reduce(src, offsets, "mean")

    return call, {"src": rows(rng, n), "index": ints(rng, -1, 7, n)}


def stacked(rng, n):
    ops, kernels = internals.stacked, internals.kernels

    def call(points, queries, features, coords, table, radius, k):
        ends = [torch.tensor([0, len(x) // 2, len(x)], device=x.device) for x in (points, queries)]
        shares = queries
        points, queries = (x.float() if x.dtype is torch.float64 else x for x in (points, queries))
        rows = kernels.voxel_query(points, queries, coords, table, (1, 2, 2), radius, k)
        clouds = points, ends[0], queries, ends[1]
        triples, starts = kernels.local_points(*clouds, radius, False, k, (2, 2, 2), False)
        spans = torch.stack([starts[:-1], starts.diff()], 1)
        nearest = kernels.nearest_listed(
            points.detach(), queries.detach()[:, None], triples[:, 0], spans
        )
        weights = shares[None, :, :1].expand(1, *rows.shape)
        blend = ops.blend_channels(features[None], rows[None], weights)
        return ops.group_channels(features, rows), blend, triples, nearest

    arguments = {"points": floats(rng, n, 3), "queries": floats(rng, n // 2, 3), "radius": 0.4}
    cells = {
        "coords": ints(rng, -1, 4, n // 2, 4).int(),
        "table": ints(rng, -1, n, 2, 3, 4, 5).int(),
    }
    return call, arguments | cells | {"features": rows(rng, n), "k": pick(rng, 1, 5)}


MAKERS = [
    *(voxelize, voxel_coords, kernel_map, sparse_conv, sparse_pool, hand_made_map, sparse_tensor),
    *(hash_table, sort_by_key, count_bits, unique_coords, gather, scatter, dynamic_scatter),
    *(gather_points, points_to_volumes, box_iou, nms, points_in_boxes),
    *(farthest_points, neighbors, interpolate, roi_pool, bev_pool, serialize, segments),
    *(sparse_toolkit, voxel_labels, stacked, trained, frozen, quantized, epilogues),
    *composed_calls.MAKERS,
]
# Between them, the calls of these seeds reach every op and every public function.
SEEDS = (0, 1, 11)


def run(function, arguments, device):
    """The call's results and the gradients of its float arguments, as a list of CPU tensors."""
    arguments, leaves = dict(arguments), []
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            arguments[name] = value = value.detach() if value.is_meta else value.detach().to(device)
            if value.is_floating_point():
                leaves.append(value.requires_grad_())
    results = torch.utils._pytree.tree_leaves(function(**arguments))
    if outputs := [result for result in results if result.requires_grad]:
        weights = [torch.arange(o.numel()).view(o.shape).remainder(5).sub(1).to(o) for o in outputs]
        results += torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)
    return [result.detach().cpu().as_subclass(torch.Tensor) for result in results]


def widened(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor

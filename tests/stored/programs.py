"""The models that are stored as exported programs. Between them they use every operator."""

from functools import partial

import numpy as np
import torch

import voxelops as vx
import voxelops.compat.spconv.pytorch as spconv
from tests.stored.objects import GRID, unet
from voxelops import nn

ops = torch.ops.voxelops
SHAPE = (8, 6)
_AROUND = vx.VoxelGrid.around(torch.tensor([[-0.5] * 3, [4.0] * 3]), 0.7)


class Program(torch.nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, inputs):
        return self.function(*self.layers, *inputs)


def _floats(rng, *shape, low=-1.0, high=1.0):
    return torch.tensor(rng.uniform(low, high, shape)).float()


def _sites(rng, n):
    cells = rng.choice(2 * np.prod(SHAPE), n, replace=False)
    coords = torch.tensor(np.stack(np.unravel_index(cells, (2, *SHAPE)), 1)).int()
    return [_floats(rng, n, 2), coords]


def _backbone(layers, points):
    grid = vx.VoxelGrid(*GRID)
    voxels = vx.voxelize(points, grid, 3, reduce="mean")
    y = layers(vx.SparseTensor(voxels.features, voxels.coords, grid.shape, 1))
    padded = vx.voxelize([points, points.flip(0)], grid, 2, 9, fill="mean")
    pooled = nn.SparseGlobalAvgPool()(y)
    return y.features, y.coords, y.dense(), pooled, *padded, vx.voxel_coords(points, grid)


def _backbone_layers():
    return nn.SparseSequential(
        *(nn.SubMConv3d(4, 4, 3, groups=4), nn.SparseConv3d(4, 3, 3, 2, 1, bias=False)),
        *(nn.SparseConvTranspose3d(3, 2, 2, 2), nn.SparseAvgPool3d(2)),
    )


def _unet(cls, layers, features, coords):
    y = layers(cls(features, coords, SHAPE, 2))
    return y.features, y.coords


def _rows(features, coords):
    keys, rows = vx.sort_by_key(coords[:, 1], features, mask=6)
    pooled, unique = vx.dynamic_scatter(rows, coords[:, :2], "max")
    means = vx.scatter(features, keys, 8, "mean")
    picked = vx.gather_points(means.T[None], coords[None, :, 2])
    return keys, vx.count_bits(keys), pooled, unique, vx.gather(means, keys - 1, 2.5), picked


def _hash(features, coords):
    keys = coords[:, 1].long() * 1000 - 3
    stored, values = keys.new_zeros(128), features.new_zeros(128)
    slots = coords.new_full((256,), -1)
    entries, total = ops.insert_keys(keys, 0, False, stored, slots)
    ops.store_last(features[:, 0].detach(), entries, values)
    return entries, total, values, *ops.find_keys(keys + 1000, stored, slots)


def _lookup(table, features, coords):
    return table.query(coords[:, 1])


def _filled_table():
    table = vx.HashTable(torch.int32, torch.float32)
    table.insert(torch.tensor([5, 0, 3, 900, 6], dtype=torch.int32), torch.arange(1.0, 6))
    return table


def _boxes(boxes, points):
    flat = torch.cat([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:]], 1)
    upright = torch.cat([boxes[:, :2], boxes[:, :2] + boxes[:, 3:5]], 1)
    groups = (boxes[:, 2] > 1).int()
    return (
        vx.box_iou_3d(boxes, boxes * 0.9),
        vx.box_iou_rotated(flat, flat + 0.125, aligned=True, mode="iof"),
        vx.box_iou(upright, upright * 1.1, mode="overlap"),
        vx.nms(upright, points[:, 0], 0.2, max_keep=3),
        vx.nms_rotated(boxes, points[:, 0], 0.3, groups=groups),
        vx.points_in_boxes(points, boxes),
        vx.points_in_boxes(points, boxes, mode="all"),
    )


def _splat(points, features):
    points, features = points[None], features[None]
    nearest = {"mode": "nearest", "mask": points[..., 0] > -0.5, "normalize": False}
    return (
        *vx.points_to_volumes(points, features, (2, 3, 4)),
        *vx.points_to_volumes(points, features, (2, 3, 4), align_corners=False, **nearest),
    )


def _gradients(features, coords, boxes, points):
    """The operators that only a backward pass reaches."""
    features, boxes, points = features.detach(), boxes.detach(), points.detach()
    n, grad = features.shape[0], features.cos()
    table = ops.submanifold_table(coords, SHAPE, 2, (3, 3), (1, 1), True)
    plan = ops.make_plan(table, n)
    volumes = torch.arange(48.0).sin().view(1, 2, 2, 3, 4), torch.ones(1, 1, 2, 3, 4)
    return (
        ops.weight_gradient(features, grad, 1, table, plan, True),
        ops.weight_gradient(features, grad, 2, table, plan, True),
        ops.column_sums(grad),
        ops.max_pool_gradient(features, table, False, grad),
        ops.max_pool_gradient(features, table, True, grad),
        ops.sum_pool(features, table, False),
        ops.sum_points(features.T[None], coords[None, :, 1], 8),
        ops.box_gradients(boxes, boxes * 0.9, False, 0, False, grad @ features.T),
        ops.box_gradients(boxes, boxes * 0.9, True, 2, True, grad[:, 0]),
        *ops.splat_gradients(points[None], features[None], None, None, False, True, *volumes),
    )


def _inference(frozen, int8, features, coords):
    x = vx.SparseTensor(features.detach().repeat(1, 4), coords, SHAPE, 2)
    return frozen(x).features, int8(x).features


def _copies():
    layer, (features, coords) = nn.SubMConv2d(8, 2, 3), _sites(np.random.default_rng(0), 9)
    x = vx.SparseTensor(features.repeat(1, 4), coords, SHAPE, 2)
    return vx.freeze(layer), vx.quantize(layer, [x])


def _padded(layers, points):
    grid = vx.VoxelGrid(*GRID)
    voxels = vx.voxelize(points.detach(), grid, 3, 30, reduce="mean", pad=True)
    y = layers(vx.SparseTensor(voxels.features, voxels.coords, grid.shape, 1, capacity=64))
    return y.dense(), y.coords, y.overflow, y.prune(y.coords[:, 2] > 0).coords


def _toolkit(up, norm, features, coords):
    x = vx.SparseTensor(features, coords, SHAPE, 2)
    kept = x.prune(coords[:, 1] > 2)
    y = norm(vx.cat([up(nn.SparseMaxPool2d(2)(kept), sites=x), x]))
    positions = coords + torch.tensor([0, 0.25, -0.5])
    return y.features, (x + kept).dense(), kept.at(coords), x.sample(positions)


def _points(boxes, points):
    centres = vx.group_points(points, vx.farthest_points(points, 4))
    near = vx.ball_query(points, centres, 0.9, 3)
    distances, nearest = vx.knn(points, centres, 2)
    return (
        *(centres, near, distances, nearest, *vx.chamfer_distance(points, centres + 0.125)),
        vx.group_points(boxes[None], near[None]),
        vx.group_points(boxes[None], near[None], check=False),
        vx.group_points(boxes, nearest, weights=distances),
        vx.interpolate(boxes, points, centres + 0.125),
        vx.gather_points(boxes.T[None], nearest[None, :, 1], check=False),
    )


def _regions(boxes, points):
    cells = torch.cat([points[:, :1] > 1, points[:, 1:] * 2], 1).int()
    return (
        vx.roi_point_pool(points, boxes, 3, margin=0.1),
        vx.roi_aware_pool(points, boxes, boxes[:3], 2),
        vx.roi_aware_pool(points, boxes, boxes[:3], 2, "mean", capacity=99),
        vx.bev_pool(boxes, cells, (4, 5), 2),
        vx.bev_pool(boxes, cells[:, None], (4, 5), 2, depth=points[:, :1]),
    )


def _segments(features, coords):
    index, grid = coords[:, 1], vx.VoxelGrid((1.0, 1.0), (-1, -1, 1, 1))
    ends = torch.arange(3) * features.shape[0] // 2
    return (
        vx.scatter_softmax(features, index, 8),
        *vx.scatter(features, index, 8, "min", return_index=True),
        vx.segment_reduce(features, ends, "mean"),
        vx.serialize(coords, "hilbert", 4),
        vx.serialize(coords, "z", 4, check=False),
        vx.voxel_labels(index % 3, vx.voxelize(features, grid, 1)),
    )


def _unlisted(features, coords, boxes, points):
    """The operators of the drop-ins, of a table's methods and of later backward passes."""
    features, points = features.detach(), points.detach()
    n, grad = features.shape[0], features.cos()
    table = ops.submanifold_map(coords, SHAPE, 2, (3, 3), (1, 1), True, False)[0]
    weights, ends = table.float().sin(), torch.arange(3) * n // 2
    triples, starts = ops.local_points(points, ends, points, ends, 0.9, True, 3, (2, 1, 1), False)
    spans, cells = torch.stack([starts[:-1], starts.diff()], 1), coords[:, [0, 0, 0, 0]]
    rows = torch.arange(-1, 7).int().view(2, 2, 2, 1).expand(2, 2, 2, 2).contiguous()
    keys, values, count = coords.new_zeros(128), features.new_zeros(128), ends.new_zeros(1)
    slots = ops.hash_index(keys, 0)
    ops.hash_insert(coords[:, 1], features[:, 0], 0, keys, values, slots, count)
    return (
        ops.sparse_conv_gradient(features, grad, table, [2, 2, 9], "oik", 1, True, False, False),
        ops.pool_max_gradient(features, table, False, False, grad),
        ops.spread_rows(grad, table, weights, n),
        ops.row_products(features, table, grad),
        ops.group_channels(features, table),
        ops.blend_channels(features, table[None], weights[None]),
        ops.voxel_query(points, points, cells, rows, (1, 1, 1), 1.5, 2),
        *(triples, *ops.nearest_listed(points, points[:, None], triples[:, 0], spans)),
        *(count, ops.hash_update(coords[:, 2], features[:, 1], keys, values, slots), values),
    )


def _unbounded(layers, points):
    """The operators of a lattice without bounds, and those that came with it."""
    x, point_voxel = vx.SparseTensor.from_points(points - 1, 0.6)
    y, rows = layers(x), points.detach()
    cells = ops.point_cells(rows[:, :3], [0.0] * 3, [0.6] * 3, [1.0] * 3)
    index = ops.checked_index(torch.arange(rows.shape[0]), 0, rows.shape[0]).long()
    return (
        *(y.features, y.coords, y.centers(), point_voxel, cells, *vx.unique_coords(x.coords)),
        ops.pool_cells_gradient(rows[:3], index, index * 0, None, rows.shape[0], "mean"),
    )


def _around(layers, points):
    """A grid whose cells are found in float64, once with too little room."""
    grid = _AROUND
    padded = vx.voxelize(points.detach(), grid, 3, 9, reduce="mean", pad=True)
    y = layers(vx.SparseTensor(padded.features, padded.coords, grid.shape, 1, capacity=64))
    bounds = ops.finite_bounds(points.detach(), 3)
    return *vx.voxelize(points, grid, 2), *padded, y.coords, y.overflow, bounds


def _indexed(boxes, points):
    index = vx.PointIndex(points)
    return *index.knn(boxes[:, :3], 2), index.ball_query(boxes[:, :3], 0.9, 3)


def _normalized(features, coords):
    """The operators of a fused training step."""
    x, new = features.detach(), features.new_ones
    table = ops.submanifold_map(coords, SHAPE, 2, (3, 3), (1, 1), True, False)[0]
    conv = x, torch.arange(36.0).sin(), None, table, 2, "oik", 1, True, False, False
    mean, variance, statistics = new(2), new(2), new(4, 2)
    norm = new(2) * 1.5, new(2) / 4, mean, variance, 0.1, 1e-5, statistics
    out, sums, signs = ops.normalized_conv(*conv, *norm, x, 0.2)
    return (
        *(out, sums, mean, variance, ops.normalize(sums, statistics, x, 0.2)),
        *ops.normalize_gradient(x.cos(), sums, signs, statistics, 0.2, True),
    )


def _cloud(rng, n):
    return [_floats(rng, 3 * n, 4, low=-0.2, high=3.5)]


def _scene(rng, n):
    return [_floats(rng, n, 7, low=0.5, high=2), _floats(rng, n, 3, low=0.3, high=2.2)]


def _both(rng, n):
    return [*_sites(rng, n), _scene(rng, n)[0], _floats(rng, n, 3)]


def programs():
    """Each one's module, and a function that makes inputs of a given size."""
    return {
        "backbone": (Program(_backbone, _backbone_layers()), _cloud),
        "unet": (Program(partial(_unet, vx.SparseTensor), unet(nn)), _sites),
        "spconv": (Program(partial(_unet, spconv.SparseConvTensor), unet(spconv)), _sites),
        "boundary": (nn.SparseConv2d(2, 3, 3, 2), _sites),
        "rows": (Program(_rows), _sites),
        "hash": (Program(_hash), _sites),
        "lookup": (Program(partial(_lookup, _filled_table())), _sites),
        "boxes": (Program(_boxes), _scene),
        "splat": (Program(_splat), lambda rng, n: [_floats(rng, n, 3), _floats(rng, n, 2)]),
        "inference": (Program(_inference, *_copies()), _sites),
        "gradients": (Program(_gradients), _both),
        "padded": (Program(_padded, _backbone_layers()), _cloud),
        "toolkit": (
            Program(_toolkit, nn.SparseConvTranspose2d(2, 2, 2, 2), nn.SparseGroupNorm(2, 4)),
            _sites,
        ),
        "points": (Program(_points), _scene),
        "regions": (Program(_regions), _scene),
        "segments": (Program(_segments), _sites),
        "unlisted": (Program(_unlisted), _both),
        "unbounded": (Program(_unbounded, _backbone_layers()), _cloud),
        "around": (Program(_around, _backbone_layers()), _cloud),
        "indexed": (Program(_indexed), _scene),
        "normalized": (Program(_normalized), _sites),
    }


def argument(name, inputs):
    """The one argument of a program. "boundary" takes and gives a `SparseTensor`."""
    return vx.SparseTensor(*inputs, SHAPE, 2) if name == "boundary" else list(inputs)


def run(name, module, inputs):
    """The results, then the gradients of the inputs and of the parameters."""
    inputs = [t.clone().requires_grad_(t.is_floating_point()) for t in inputs]
    results = module(argument(name, inputs))
    if name == "boundary":
        results = results.features, results.coords, results.dense()
    results = list(results)
    if outputs := [result for result in results if result.requires_grad]:
        leaves = [t for t in inputs if t.requires_grad]
        leaves += [parameter for _, parameter in sorted(module.named_parameters())]
        weights = [torch.arange(o.numel()).remainder(5).sub(1.5).view(o.shape) for o in outputs]
        results += torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)
    return results

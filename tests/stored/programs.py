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


def _cloud(rng, n):
    return [_floats(rng, 3 * n, 4, low=-0.2, high=3.5)]


def _scene(rng, n):
    return [_floats(rng, n, 7, low=0.5, high=2), _floats(rng, n, 3, low=0.3, high=2.2)]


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
        "gradients": (
            Program(_gradients),
            lambda rng, n: [*_sites(rng, n), _scene(rng, n)[0], _floats(rng, n, 3)],
        ),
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

"""Makers like those of `calls.py`, for the classes and functions that compose several ops."""

import copy

import torch

import voxelops as vx
from tests.support import references
from tests.support.draws import FLOATS, floats, pick
from voxelops import nn

CHANNELS = 4


def seeded(rng, model):
    for parameter in model.parameters():
        parameter.data = floats(rng, *parameter.shape) / 2
    return model.eval().requires_grad_(False)


def like(model, features):
    """Where the features are no floats, it is for the model to refuse them."""
    dtype = features.dtype if features.dtype in FLOATS else torch.float32
    return copy.deepcopy(model).to(features.device, dtype)


def parts(*tensors):
    return [(x.features, x.coords) for x in tensors]


def thirds(rows):
    return torch.tensor([0, len(rows) // 3, len(rows)], device=rows.device)


def point_index(rng, n):
    def call(points, queries, k, radius):
        k = k if k in range(99) else -1  # any other would take gigabytes
        flat = ragged and points.ndim == queries.ndim == 2
        offsets, cuts = (thirds(points), thirds(queries)) if flat else (None, None)
        index = vx.PointIndex(points, offsets)
        stored = copy.deepcopy(index).to(index.device)
        return (
            index.knn(queries, k, query_offsets=cuts),
            stored.ball_query(queries, radius, k, query_offsets=cuts, order="nearest"),
            index.points,
            [index.offsets] * flat,
        )

    ragged, d, dtype = pick(rng, True, False), pick(rng, 2, 3, 3, 5), pick(rng, *FLOATS)
    return call, {
        "points": floats(rng, n * (20 if 7 <= n < 99 else 1), d, dtype=dtype),  # a kept tree
        "queries": floats(rng, min(n, 4) + n // 250, d, dtype=pick(rng, dtype, torch.float64)),
        "k": pick(rng, 1, 3, 9),
        "radius": 0.5,
    }


def chamfer_distance(rng, n):
    dtype = pick(rng, *FLOATS)
    clouds = {name: floats(rng, 2, min(n, 9000) // 2, 3, dtype=dtype) for name in "ab"}
    return vx.chamfer_distance, clouds | {"p": pick(rng, 1, 2), "squared": pick(rng, True, False)}


def from_points(rng, n):
    def call(points, size, features, reduce):
        clouds, values = ([points] * 2, [features] * 2) if listed else (points, features)
        x, point_voxel = vx.SparseTensor.from_points(clouds, size, values)
        pooled, flat = nn.SparseMaxPool3d(2)(x), x.collapse(0, reduce)
        places = x.centers(), pooled.centers(), torch.tensor(pooled.stride), x.batch_indices()
        return point_voxel, parts(x, pooled, flat), places

    listed = pick(rng, True, False)
    return call, {
        "points": floats(rng, n, pick(rng, 3, 4), dtype=pick(rng, *FLOATS)),
        "size": [(9 / (n + 9)) ** (1 / 3)] * 3,
        "features": floats(rng, n, CHANNELS, dtype=pick(rng, *FLOATS)),
        "reduce": pick(rng, "sum", "mean", "max"),
    }


def voxel_layers(rng, n):
    def call(points, size, multiple):
        grid = vx.VoxelGrid.around(points, size, multiple)
        voxels = nn.Voxelize(grid, 3, reduce="mean")(points)
        return voxels, nn.DynamicScatter("max")(points, vx.voxel_coords(points, grid))

    arguments = {"points": floats(rng, n + 1, 4, dtype=pick(rng, *FLOATS)), "size": [0.1] * 3}
    return call, arguments | {"multiple": pick(rng, None, 8)}


def plane(rng, n, dtype, bounded=True):
    """The arguments of a sparse tensor. Without bounds, some coordinates are negative."""
    shape = (3, n + 1)
    coords = references.random_sites(rng, shape, n)
    return {
        "features": floats(rng, n, CHANNELS, dtype=dtype),
        "coords": coords if bounded else coords - coords.new_tensor([0, 1, n // 2]),
        "shape": shape if bounded else None,
    }


def sparse_algebra(rng, n):
    def call(features, coords, shape):
        # What the arithmetic of other types gives or raises is up to torch.
        features = features if features.is_floating_point() else features.real.float()
        x, first = vx.SparseTensor(features, coords, shape, 2), n // 3 + 1
        y = vx.SparseTensor(features[first:], coords[first:].flip(0), shape, 2)
        scaled = 1 + 2 * (1 - torch.relu(x)) / 4, 2 / (x.detach() * x.detach() + 1)
        return parts(x * y, x - y, *scaled, (-x).detach().to(torch.float64).cpu())

    return call, plane(rng, n, pick(rng, torch.float32, torch.float64), pick(rng, True, False))


def dense_and_back(rng, n):
    def call(dense):
        x = vx.SparseTensor.from_dense(dense)
        return parts(x), nn.ToDense()(x), x.dense([size + 2 for size in x.spatial_shape], -1)

    dense = floats(rng, 2, CHANNELS, 3, n // 3 + 1, dtype=pick(rng, *FLOATS))
    return call, {"dense": dense * (floats(rng, 2, 1, 3, n // 3 + 1) > 0)}


def layers(rng, n):
    """Each result is one layer from the features, so that it is rounded once."""

    def call(features, coords, shape):
        x = vx.SparseTensor(features, coords, shape, 2)
        layer, inverse = like(model, features)
        back = inverse(nn.SparseMaxPool2d(3, 2, 1)(x.detach()))
        return parts(layer(x), back, nn.SparseUpsample(2)(x.detach())), nn.SparseGlobalMaxPool()(
            x.detach()
        )

    sizes = CHANNELS, 6
    kinds = [nn.SparseConv2d(*sizes, 3, 2, 1), nn.SparseConvTranspose2d(*sizes, 2, 2)]
    layer = pick(rng, *kinds, nn.SubMConv2d(*sizes, 3), nn.SparseUpsample(2))
    model = seeded(rng, torch.nn.ModuleList([layer, nn.SparseInverseConv2d(*sizes, 3)]))
    return call, plane(rng, n, pick(rng, *FLOATS), pick(rng, True, False))


def group_norm(rng, n):
    def call(features, coords, shape):
        return like(layer, features)(vx.SparseTensor(features, coords, shape, 2)).features

    layer = pick(rng, nn.SparseGroupNorm(2, CHANNELS, 0.1), nn.SparseInstanceNorm(CHANNELS, 0.1))
    seeded(rng, layer)
    return call, plane(rng, n, pick(rng, *FLOATS))


def padded(rng, n):
    def call(features, coords, shape):
        x = vx.SparseTensor(features.detach(), coords, shape, 2, capacity=4 * n + 1)
        y = like(layer, features)(x)
        return parts(y, y.trimmed())

    layer = seeded(rng, nn.SparseConv2d(CHANNELS, 6, 3, 2, 1))
    return call, plane(rng, n, pick(rng, *FLOATS))


def tiled(rng, n):
    def call(features, coords, shape, max_rows):
        x = vx.SparseTensor(features, coords, shape, 2)
        return parts(vx.tiled(like(layer, features), x, max_rows))

    kinds = nn.SubMConv2d(CHANNELS, 6, 3), nn.SparseConv2d(CHANNELS, 6, 2, 2, ceil_mode=True)
    layer = seeded(rng, pick(rng, *kinds))
    arguments = plane(rng, n, pick(rng, torch.float32, torch.float64), pick(rng, True, False))
    return call, arguments | {"max_rows": n // 3 + 12}


ON_SITES = [sparse_algebra, layers, group_norm, padded, tiled]
MAKERS = [point_index, chamfer_distance, from_points, voxel_layers, dense_and_back, *ON_SITES]

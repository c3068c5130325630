"""How each stored object is made, and what is done with it after loading.

A release's files are opened with the `use` of the same name, so cases are added and never changed.
"""

import itertools
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

import voxelops as vx
import voxelops.compat.spconv.pytorch as spconv
from tests.stored import lattice_objects, network_objects
from voxelops import nn
from voxelops.compat import flex_gemm, knn_cuda, mmcv, tensorview
from voxelops.compat.pointnet2_ops import pointnet2_modules, pointnet2_utils
from voxelops.compat.spconv.utils import Point2VoxelCPU3d, Point2VoxelGPU3d

SHAPES = {1: (16,), 2: (8, 6), 3: (4, 6, 4), 4: (4, 2, 4, 2)}
ROWS = 14
GRID = [1.0, 0.5, 2.0], [0.0, 0.0, 0.0, 4.0, 2.0, 4.0]


class Case(NamedTuple):
    make: Callable
    """Takes the inputs, and returns the object."""
    use: Callable
    """Takes the object and the inputs, and returns a tree of tensors and plain values."""


def make_inputs():
    rng = np.random.default_rng(0)
    data = {
        "features": torch.tensor(rng.normal(size=(ROWS, 2))).float(),
        "points": torch.tensor(rng.uniform(-0.2, 3.5, (40, 4))).float(),
        "weight": torch.tensor(rng.normal(size=(2, 2, 3, 3))).float(),
        "keys": torch.tensor(rng.integers(0, 40, 24)),
    }
    for ndim, shape in SHAPES.items():
        cells = rng.choice(2 * np.prod(shape), ROWS, replace=False)
        data[f"coords{ndim}"] = torch.tensor(
            np.stack(np.unravel_index(cells, (2, *shape)), 1)
        ).int()
    data["duplicates"] = data["coords2"][[*range(ROWS - 4), 3, 0, 3, 7]]
    return data


def sparse(library, data, ndim=2, coords=None):
    cls = vx.SparseTensor if library is nn else spconv.SparseConvTensor
    features, coords = data["features"].clone(), data[coords or f"coords{ndim}"].clone()
    return cls(features.requires_grad_(), coords, SHAPES[ndim], 2)


def with_gradients(result, leaves):
    """The result, and the gradients of a fixed mixture of its values."""
    values = result
    if hasattr(result, "spatial_shape"):
        values = result.features
        result = [values, result.coords, list(result.spatial_shape), result.batch_size]
    weights = torch.arange(values.numel()).remainder(5).sub(1.5).view(values.shape).to(values)
    return [result, list(torch.autograd.grad(values, leaves, weights))]


def run_layer(library, ndim, layer, data, before=lambda x: x):
    x = sparse(library, data, ndim)
    return with_gradients(layer(before(x)), [x.features, *layer.parameters()])


def _xyz(data):
    return data["points"][None, :, :3]


def _on_clouds(make):
    return Case(lambda _: make(), lambda layer, data: layer(_xyz(data), _xyz(data)[:, :5]))


def _abstract(layer, data):
    return layer(_xyz(data), data["points"].T[None])


def _layer(library, cls, *arguments, ndim=2, before=lambda x: x, **options):
    use = partial(run_layer, library, ndim, before=before)
    return Case(lambda _: cls(*arguments, **options), use)


def _ranked_layers(prefix, library):
    for ndim in SHAPES:
        key = {} if library is nn else {"indice_key": "key"}
        kernel = (3, 1, 3, 1)[:ndim]
        for name, arguments in {
            "SubMConv": (2, 3, kernel),
            "SparseConv": (2, 3, kernel, 2, [k // 2 for k in kernel]),
            "SparseConvTranspose": (2, 1, (2, 1, 2, 1)[:ndim], 2),
            "SparseInverseConv": (2, 3, 2),
            "SparseMaxPool": (2,),
            "SparseAvgPool": (2, 2, 1),
        }.items():
            cls, options = getattr(library, f"{name}{ndim}d"), {"ndim": ndim, **key}
            if name == "SparseInverseConv":
                options["before"] = getattr(library, f"SparseAvgPool{ndim}d")(2, **key)
            yield f"{prefix}.{name}{ndim}d", _layer(library, cls, *arguments, **options)
    for name in ("SparseGlobalAvgPool", "SparseGlobalMaxPool", "ToDense"):
        yield f"{prefix}.{name}", _layer(library, getattr(library, name))


def unet(library):
    """Its first five layers go down, and the rest come back."""
    s, (a, b, c) = library, ({} if library is nn else {"indice_key": k} for k in "abc")
    return s.SparseSequential(
        *(s.SubMConv2d(2, 3, 3, **a), s.SparseConv2d(3, 4, 3, 2, 1, **b)),
        *(torch.nn.BatchNorm1d(4), torch.nn.Tanh(), s.SparseMaxPool2d(2, **c)),
        *(s.SparseInverseConv2d(4, 3, 2, **c), s.SparseInverseConv2d(3, 2, 3, **b)),
        s.SubMConv2d(2, 2, 3, **a),
    )


def _midway(library, depth, coords=None):
    """A model and the tensor after its first `depth` layers, which the rest then takes."""

    def make(data):
        model = unet(library).eval()
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return model, model[:depth](sparse(library, data, coords=coords))

    def use(pair, _):
        model, x = pair
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*duplicates")
            results = [x.features, x.dense(), (x + x).features, _keyed(x)]
            return [*results, with_gradients(model[depth:](x), list(model[5:].parameters()))]

    return Case(make, use)


def _keyed(x):
    names = ["indices", "out_indices", "spatial_shape", "out_spatial_shape", "is_subm", "ksize"]
    names += ["indice_pairs", "indice_pair_num"]
    entries = getattr(x, "indice_dict", {})
    return {key: [getattr(x.find_indice_pair(key), name) for name in names] for key in entries}


def _use_tensor(x, data):
    pool = spconv.SparseAvgPool2d(2) if hasattr(x, "indices") else nn.SparseAvgPool2d(2)
    return [x.features, x.coords, x.dense(), with_gradients(pool(x), [x.features])]


def _use_map(map, data):
    def pooled(map):
        rows = torch.arange(2.0 * len(map.in_coords)).sin().view(-1, 2).requires_grad_()
        weight = data["weight"].clone().requires_grad_()
        return [
            with_gradients(vx.sparse_conv(rows, weight, map), [rows, weight]),
            with_gradients(vx.sparse_max_pool(rows, map), [rows]),
        ]

    tables = [map.in_coords, map.out_coords, map.neighbors, map.reverse, map.masks(), *map.pairs()]
    return [tables, pooled(map), pooled(map.inverse())]


def _map(data, coords="coords2", **options):
    return vx.kernel_map(data[coords], SHAPES[2], 3, **options)


def _hand_made_map(data):
    neighbors = torch.stack([torch.arange(-1, ROWS - 1).roll(k) for k in range(9)]).int()
    sites = data["coords2"], SHAPES[2]
    return vx.KernelMap(neighbors, *sites, *sites, 3)


def _filled(table, data):
    keys = data["keys"][:16]
    table.insert(keys.to(table.key_dtype), (keys * 3 + 1).to(table.value_dtype))
    return table


def _use_table(table, data):
    def signed(tensors):
        return [t.double() if t.is_floating_point() else t.long() for t in tensors]

    keys, values = data["keys"].to(table.key_dtype), data["keys"].flip(0).to(table.value_dtype)
    results = [signed(table.items()), signed(table.query(keys))]
    table.insert(torch.arange(30, 330).to(table.key_dtype))  # which makes it grow
    table.insert(keys[8:], values[8:])
    return [*results, signed(table.query(keys)), [part[:30] for part in signed(table.items())]]


def _table(make):
    return Case(lambda data: _filled(make(), data), _use_table)


def _use_voxels(voxels, _):
    features, coords, counts, point_voxel = voxels
    return [features, coords, counts, vx.gather(voxels.features, point_voxel)]


def _on_points(make):
    return Case(lambda _: make(), lambda layer, data: list(layer(data["points"])))


def _on_rows(make):
    def use(layer, data):
        return list(layer(data["features"], data["duplicates"]))

    return Case(lambda _: make(), use)


def _table_layer(cls):
    return _layer(spconv, cls, before=lambda x: [x, x.replace_feature(x.features.sin())])


def _trained(layer, data):
    layer(data["features"])
    return layer.eval()


def _use_generator(generator, data, method="point_to_voxel"):
    results = getattr(generator, method)(tensorview.from_numpy(data["points"].numpy()))
    return [torch.from_numpy(result.numpy()) for result in results]


_ROIS = torch.tensor([[2.0, 1, 0, 4, 2, 4, 0.3]])


def _settings_only(make):
    return Case(lambda _: make(), lambda value, _: type(value).__name__)


def _concat_table():
    return spconv.ConcatTable().add(spconv.SubMConv2d(2, 1, 3)).add(spconv.Identity())


def _counting(data):
    layer = spconv.SparseConv2d(2, 2, 2, 2, record_voxel_count=True, algo=spconv.ConvAlgo.Native)
    layer(sparse(spconv, data))
    return layer


_grid = partial(vx.VoxelGrid, *GRID)
_modules, _pool = spconv.modules, spconv.pool

CASES = {
    **dict(itertools.chain(_ranked_layers("nn", nn), _ranked_layers("spconv", spconv))),
    **{name: Case(*parts) for name, parts in lattice_objects.CASES.items()},
    **{name: Case(*parts) for name, parts in network_objects.CASES.items()},
    "VoxelGrid": Case(lambda _: _grid(), lambda grid, data: vx.voxel_coords(data["points"], grid)),
    "Voxels": Case(lambda data: vx.voxelize(data["points"], _grid(), 2), _use_voxels),
    "SparseTensor": Case(partial(sparse, nn), _use_tensor),
    "SparseTensor.one-step": _midway(nn, 4),
    "SparseTensor.two-steps": _midway(nn, 5),
    "KernelMap.submanifold": Case(partial(_map, kind="submanifold"), _use_map),
    "KernelMap.regular": Case(partial(_map, stride=2, padding=1), _use_map),
    "KernelMap.transposed": Case(partial(_map, kind="transposed", padding=1), _use_map),
    "KernelMap.inverse": Case(lambda data: _map(data, stride=2).inverse(), _use_map),
    "KernelMap.duplicates": Case(
        partial(_map, coords="duplicates", kind="submanifold", check=False), _use_map
    ),
    "KernelMap.hand-made": Case(_hand_made_map, _use_map),
    "HashTable.signed": _table(lambda: vx.HashTable(torch.int64, torch.int32)),
    "HashTable.unsigned": _table(lambda: vx.HashTable(torch.uint32, torch.uint64)),
    "HashTable.floats": _table(lambda: vx.HashTable(torch.float32, torch.float64)),
    "HashTable.empty": Case(lambda _: vx.HashTable(torch.int32, torch.float32), _use_table),
    "PointIndex": Case(
        lambda data: vx.PointIndex(data["points"][:, :3]),
        lambda index, data: index.knn(data["points"][:6, 1:], 3),
    ),
    "PointIndex.ragged": Case(
        lambda data: vx.PointIndex(data["points"][:, :2].half(), torch.tensor([0, 9, 40])),
        lambda index, data: index.ball_query(
            data["features"], 2, 5, query_offsets=torch.tensor([0, 4, ROWS])
        ),
    ),
    "nn.SparseModule": _settings_only(nn.SparseModule),
    "nn.SparseSequential": _layer(nn, unet, nn),
    "nn.SparseGroupNorm": _layer(nn, nn.SparseGroupNorm, 1, 2),
    "nn.SparseInstanceNorm": _layer(nn, partial(nn.SparseInstanceNorm, affine=True), 2),
    "nn.SparseUpsample": _layer(nn, nn.SparseUpsample, (2, 3)),
    "nn.Residual": _layer(nn, lambda: nn.Residual(nn.SubMConv2d(2, 2, 3))),
    "nn.depthwise": _layer(nn, nn.SubMConv2d, 2, 4, 3, dilation=2, groups=2, bias=False),
    "nn.Voxelize": _on_points(lambda: nn.Voxelize(_grid(), 3, 9, fill="mean")),
    "nn.DynamicScatter": _on_rows(lambda: nn.DynamicScatter("mean")),
    "spconv.SparseConvTensor": Case(partial(sparse, spconv), _use_tensor),
    "spconv.SparseConvTensor.keys": _midway(spconv, 5),
    "spconv.SparseConvTensor.duplicates": _midway(spconv, 1, "duplicates"),
    "spconv.SparseConvTensor.duplicates-and-keys": _midway(spconv, 5, "duplicates"),
    "spconv.SparseModule": _settings_only(partial(spconv.SparseModule, "named")),
    "spconv.SparseSequential": _layer(spconv, unet, spconv),
    "spconv.SparseConvolution": _layer(spconv, spconv.conv.SparseConvolution, 2, 2, 4, groups=2),
    "spconv.pointwise": _layer(spconv, spconv.SubMConv2d, 2, 3, 1),
    "spconv.dilated-transposed": _layer(spconv, spconv.SparseConvTranspose2d, 2, 1, 3, 1, 1, 2),
    "spconv.voxel-count": Case(
        _counting,
        lambda layer, data: [layer.get_max_num_voxels().clone(), run_layer(spconv, 2, layer, data)],
    ),
    "spconv.SparseMaxPool": _layer(spconv, _pool.SparseMaxPool, 2, subm=True),
    "spconv.SparseAvgPool": _layer(spconv, _pool.SparseAvgPool, 2),
    "spconv.SparseGlobalMaxOrAvgPool": _layer(spconv, _pool.SparseGlobalMaxOrAvgPool, True),
    "spconv.SparseBatchNorm": Case(
        lambda data: _trained(spconv.SparseBatchNorm(2), data), partial(run_layer, spconv, 2)
    ),
    "spconv.SparseSyncBatchNorm": _layer(spconv, _modules.SparseSyncBatchNorm, 2),
    "spconv.SparseReLU": _layer(spconv, spconv.SparseReLU),
    "spconv.SparseIdentity": _layer(spconv, spconv.SparseIdentity),
    "spconv.Identity": _layer(spconv, spconv.Identity),
    "spconv.RemoveGrid": _layer(spconv, spconv.RemoveGrid),
    "spconv.PrintTensorMeta": _layer(spconv, _modules.PrintTensorMeta),
    "spconv.PrintCurrentTime": _layer(spconv, _modules.PrintCurrentTime),
    "spconv.AddTable": _table_layer(spconv.AddTable),
    "spconv.JoinTable": _table_layer(spconv.JoinTable),
    "spconv.AddTableMisaligned": _table_layer(spconv.tables.AddTableMisaligned),
    "spconv.ConcatTable": Case(
        lambda _: _concat_table(),
        lambda layer, data: [y.features for y in layer(sparse(spconv, data))],
    ),
    "spconv.ConvAlgo": Case(lambda _: spconv.ConvAlgo.Native, lambda algo, _: algo.name),
    "spconv.HashTable": _table(lambda: spconv.hash.HashTable("cpu", torch.int32, torch.int64, 50)),
    "spconv.PointToVoxel": _on_points(lambda: spconv.utils.PointToVoxel(*GRID, 4, 9, 2)),
    "spconv.Point2VoxelCPU3d": Case(lambda _: Point2VoxelCPU3d(*GRID, 4, 9, 2), _use_generator),
    "spconv.Point2VoxelGPU3d": Case(
        lambda _: Point2VoxelGPU3d(*GRID, 4, 9, 2),
        partial(_use_generator, method="point_to_voxel_hash"),
    ),
    "mmcv.RoIAwarePool3d": Case(
        lambda _: mmcv.RoIAwarePool3d(2, 3, "avg"),
        lambda layer, data: layer(_ROIS, data["points"][:, :3], data["points"]),
    ),
    "mmcv.RoIPointPool3d": Case(
        lambda _: mmcv.RoIPointPool3d(5),
        lambda layer, data: layer(data["points"][None, :, :3], data["points"][None], _ROIS[None]),
    ),
    "tensorview.Tensor": Case(
        lambda data: tensorview.from_numpy(data["features"].numpy()),
        lambda array, _: torch.from_numpy(array.numpy()),
    ),
    "mmcv.Voxelization": _on_points(lambda: mmcv.Voxelization(*GRID, 2, (7, 9))),
    "mmcv.DynamicScatter": _on_rows(lambda: mmcv.DynamicScatter(*GRID, False)),
    "pointnet2_ops.QueryAndGroup": _on_clouds(lambda: pointnet2_utils.QueryAndGroup(1.0, 3)),
    "pointnet2_ops.GroupAll": _on_clouds(pointnet2_utils.GroupAll),
    "pointnet2_ops.PointnetSAModule": Case(
        lambda _: pointnet2_modules.PointnetSAModule([4, 2], 5, 1.0, 3).eval(), _abstract
    ),
    "pointnet2_ops.PointnetSAModuleMSG": Case(
        lambda _: pointnet2_modules.PointnetSAModuleMSG(5, [1, 2], [2, 3], [[4, 2], [4, 3]]).eval(),
        _abstract,
    ),
    "pointnet2_ops.PointnetFPModule": Case(
        lambda _: pointnet2_modules.PointnetFPModule([4, 2]).eval(),
        lambda layer, data: layer(_xyz(data) / 2, _xyz(data), None, data["points"].T[None]),
    ),
    "knn_cuda.KNN": _on_clouds(lambda: knn_cuda.KNN(3, True)),
    "flex_gemm.Algorithm": Case(
        lambda _: flex_gemm.ops.spconv.Algorithm(), lambda names, _: names.IMPLICIT_GEMM
    ),
    "models.MinkUNet": Case(
        lambda _: vx.models.MinkUNet(2, 3, (2, 4), blocks=1).eval(),
        lambda model, data: model(vx.SparseTensor(data["features"], data["coords3"])).features,
    ),
    "models.SparseDetector": Case(
        lambda _: vx.models.SparseDetector(4, 2, 0.5, (2, 4), min_score=0).eval(),
        lambda model, data: [*model(data["points"])],
    ),
    "models.Detections": Case(
        lambda data: vx.models.Detections(_ROIS, _ROIS[:, 0], data["keys"][: len(_ROIS)]),
        lambda found, _: [*found],
    ),
    "io.PointCloud": Case(
        lambda data: vx.io.PointCloud(_xyz(data)[0], data["points"], {"key": data["keys"]}),
        lambda cloud, _: [*cloud],
    ),
    "tiling.Reach": Case(
        lambda data: vx.tiling.reach(
            nn.SubMConv2d(2, 2, 3), vx.SparseTensor(data["features"], data["coords2"])
        ),
        lambda reach, data: [tile.rows for tile in vx.tiling.tiles(data["coords2"], reach, 6)],
    ),
    "tiling.Tile": Case(
        lambda data: vx.tiling.Tile((0, 2, 1), (1, 6, 5), data["keys"]),
        lambda tile, data: tile.holds(data["coords2"]),
    ),
}


def settings(value):
    """The public attributes that hold numbers, strings, None or flat sequences of those."""

    def plain(item):
        return item is None or type(item) in (bool, int, float, str)

    found = {name: getattr(value, name) for name in dir(value) if name[0] != "_"}
    return {
        name: item
        for name, item in found.items()
        if not hasattr(torch.nn.Module, name)
        if plain(item) or (type(item) in (list, tuple) and all(map(plain, item)))
    }

"""Compiling, exporting and tracing."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import voxelops
import voxelops.compat.spconv.pytorch as spconv
from tests.support import references
from tests.support.networks import BACKBONE_SHAPE, second_backbone
from tests.support.processes import python
from tests.support.scans import WORKLOADS, scan
from voxelops import SparseTensor, nn

pytestmark = pytest.mark.integration
KITTI = WORKLOADS["kitti"]


class Detector(torch.nn.Module):
    def __init__(self, layers=nn, tensor=SparseTensor):
        super().__init__()
        self.voxelize, self.tensor = nn.Voxelize(KITTI.grid, 5, reduce="mean"), tensor
        self.backbone = second_backbone(layers)

    def forward(self, points):
        voxels = self.voxelize(points)
        out = self.backbone(self.tensor(voxels.features, voxels.coords, BACKBONE_SHAPE, 1))
        return out.features, out.coords, out.dense().sum((2, 3, 4))


def two_scans():
    return KITTI.points[:1500].clone(), scan("nuscenes.pcd.bin")[::14, :4].clone()


@pytest.mark.parametrize(
    ("compiler", "training", "parts"),
    [
        ("aot_eager", True, ()),
        ("aot_eager", False, (spconv, spconv.SparseConvTensor)),
        ("inductor", False, ()),
    ],
)
def test_backbone_compiles_to_one_graph(compiler, training, parts):
    torch.compiler.reset()
    # In float32, rounding puts a value on the other side of a ReLU, and gradients jump there.
    dtype = torch.float64 if training else torch.float32
    model = Detector(*parts).to(dtype).train(training)
    compiled = torch.compile(model, fullgraph=True, backend=compiler, dynamic=True)
    for points in two_scans():
        with torch.set_grad_enabled(training):
            actual, expected = compiled(points.to(dtype)), model(points.to(dtype))
        assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        if training:
            grads = [
                torch.autograd.grad(out[0].sin().mean(), model.parameters())
                for out in (actual, expected)
            ]
            assert_close(*grads, rtol=1e-9, atol=1e-11)


def test_exported_backbone_is_right_on_another_scan(tmp_path):
    model, (first, second) = Detector().eval(), two_scans()
    program = torch.export.export(model, (first,), dynamic_shapes=[{0: torch.export.Dim("points")}])
    torch.export.save(program, tmp_path / "model.pt2")
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(second), model(second))


@pytest.mark.parametrize("how", ["export", "compile"])
@pytest.mark.parametrize("parts", [(nn, SparseTensor), (spconv, spconv.SparseConvTensor)])
def test_an_empty_scan_runs(how, parts):
    layers, tensor = parts

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.grid = voxelops.VoxelGrid((1, 1, 1), (0, 0, 0, 8, 8, 8))
            stages = layers.SubMConv3d(3, 4, 3), layers.SparseConv3d(4, 4, 2, 2)
            self.net = layers.SparseSequential(*stages, torch.nn.BatchNorm1d(4), torch.nn.ReLU())

        def forward(self, points):
            voxels = voxelops.voxelize(points, self.grid, 5, reduce="mean")
            return self.net(tensor(voxels.features, voxels.coords, self.grid.shape, 1)).dense()

    model, points = Model().eval().requires_grad_(False), torch.rand(50, 3) * 8
    torch.compiler.reset()
    if how == "export":
        graph = torch.export.export(model, (points,)).module()
    else:
        graph = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(graph(points), model(points))
    assert torch.equal(graph(points + 100), torch.zeros(1, 4, 4, 4, 4))


@pytest.mark.parametrize("how", ["export", "aot_eager", "inductor"])
@pytest.mark.parametrize("training", [False, True])
def test_an_empty_scan_passes_a_norm_that_is_called_by_hand(how, training):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.grid = voxelops.VoxelGrid((1, 1, 1), (0, 0, 0, 8, 8, 8))
            self.conv, self.norm = spconv.SubMConv3d(3, 4, 3), torch.nn.BatchNorm1d(4)

        def forward(self, points):
            voxels = voxelops.voxelize(points, self.grid, 5, reduce="mean")
            y = self.conv(spconv.SparseConvTensor(*voxels[:2], self.grid.shape, 1))
            return y.replace_feature(self.norm(y.features)).dense()

    model, points = Model().train(training), torch.rand(50, 3) * 8
    twin = copy.deepcopy(model)
    torch.compiler.reset()
    if how == "export":
        graph = twin = torch.export.export(twin, (points,)).module()
    else:
        graph = torch.compile(twin, fullgraph=True, backend=how)
    for cloud in (points, points + 100, points.flip(1)):
        results = graph(cloud), model(cloud)
        assert_close(*results, rtol=1e-4, atol=1e-4)
        if training:
            grads = [
                torch.autograd.grad(out.sin().sum(), (one.conv.weight, one.norm.weight))
                for out, one in zip(results, (twin, model), strict=True)
            ]
            assert_close(*grads, rtol=1e-3, atol=1e-3)
        assert_close(twin.state_dict(), model.state_dict())


OTHER_MODELS = """
import sys, pytest, torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

class Masked(torch.nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x[x[:, 0] > 0])

def graphs():
    with pytest.raises(GuardOnDataDependentSymNode):
        torch.export.export(Masked(3).eval(), (torch.ones(5, 3),))
    rows = [{0: torch.export.Dim("rows", min=2)}]
    program = torch.export.export(torch.nn.BatchNorm1d(3), (torch.ones(5, 3),), dynamic_shapes=rows)
    return str(program.graph), str(program.run_decompositions().graph)

before, entries = graphs(), dict(torch.ops.aten.batch_norm.default.py_kernels)
import voxelops
assert torch.ops.aten.batch_norm.default.py_kernels == entries

for table in (None, {}, None):
    lowered = torch.export.load(sys.argv[1]).run_decompositions(table).module()
    assert lowered(torch.full((50, 3), 99.0)).shape == (0, 3)
assert graphs() == before
"""


def test_a_loaded_program_is_lowered_and_other_models_keep_torchs_batch_norm(tmp_path):
    class Model(torch.nn.BatchNorm1d):
        def forward(self, points):
            return super().forward(voxelops.voxelize(points, KITTI.grid, 5, reduce="mean").features)

    program = torch.export.export(Model(3).eval(), (torch.rand(50, 3),))
    torch.export.save(program, tmp_path / "model.pt2")
    python("-c", OTHER_MODELS, str(tmp_path / "model.pt2"))


def test_grids_of_float64_cells_compile_and_export():
    points = torch.rand(50, 3) * 8 + 5e6
    far = voxelops.VoxelGrid((1, 1, 1), [5e6 + 0.2] * 3 + [5e6 + 7.2] * 3)
    for grid in (far, voxelops.VoxelGrid.around(points, 0.3)):
        layer = nn.Voxelize(grid, 2)
        compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
        for graph in (compiled, torch.export.export(layer, (points,)).module()):
            assert_close(graph(points), layer(points), rtol=0, atol=0)


def test_sparse_tensors_cross_the_export_boundary():
    def tensor(count):
        coords = references.random_sites(np.random.default_rng(count), (9, 9), count)
        return SparseTensor(torch.randn(count, 2), coords, (9, 9), 2)

    layer, rows = nn.SparseConv2d(2, 3, 3, 2), {0: torch.export.Dim("rows")}
    exported = torch.export.export(layer, (tensor(20),), dynamic_shapes=[[rows, rows]]).module()
    x = tensor(33)
    assert_close(exported(x).dense(), layer(x).dense())


@pytest.mark.filterwarnings("ignore")
def test_jit_trace_refuses():
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace would freeze"):
        torch.jit.trace(Detector().eval(), two_scans()[:1])


def test_tables_scatter_and_splatting_compile_to_one_graph():
    table = voxelops.HashTable(torch.int64, torch.float32)
    table.insert(torch.tensor([2, 0, 2, 1]), torch.rand(4))

    def model(features, coords):
        keys, rows = voxelops.sort_by_key(coords[:, 0], features, mask=3)
        rows = rows * table.query(keys)[0][:, None] + voxelops.count_bits(keys)[:, None]
        pooled, unique = voxelops.dynamic_scatter(rows, coords)
        means = voxelops.scatter(pooled, unique[:, 0], 4, "mean", out=features.new_ones(4, 3))
        picked = voxelops.gather_points(voxelops.gather(means, keys).T[None], coords.T[:1])
        return voxelops.points_to_volumes(features[None], picked.mT, (2, 3, 4))[0]

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for n in (20, 31):
        features, coords = torch.rand(n, 3, requires_grad=True), torch.randint(0, 4, (n, 2))
        results = [function(features, coords) for function in (compiled, model)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(result.sum(), features) for result in results))


def test_an_export_without_gradients_still_gives_them():
    layer, sizes = voxelops.nn.DynamicScatter(), {0: torch.export.Dim("n")}
    sample = torch.rand(9, 2), torch.randint(0, 2, (9, 3))
    exported = torch.export.export(layer, sample, dynamic_shapes=(sizes, sizes)).module()
    features, coords = torch.rand(30, 2, requires_grad=True), torch.randint(0, 3, (30, 3))
    results = [module(features, coords)[0] for module in (exported, layer)]
    assert_close(*(torch.autograd.grad(result.sum(), features) for result in results))

"""Fitting into PyTorch: operator checks, compiling, exporting, workers and threads."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import voxelops
import voxelops.compat.spconv.pytorch as spconv
from benchmarks.backbone import SHAPE, second_backbone
from benchmarks.workloads import WORKLOADS, scan
from tests import references
from voxelops import SparseTensor, nn

pytestmark = pytest.mark.integration
KITTI = WORKLOADS["kitti"]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "voxelops":
            self.calls.setdefault(op, args)
        return op(*args, **(kwargs or {}))


def test_opcheck():
    grid = voxelops.VoxelGrid((1, 1), (0, 0, 8, 8))
    points = (torch.rand(40, 3).double() * 8).requires_grad_()
    layers = nn.SparseSequential(
        *(nn.SubMConv2d(3, 4, 3), nn.SparseConv2d(4, 4, 3, 2)),
        *(nn.SparseMaxPool2d(2, 1), nn.SparseAvgPool2d(2, 1)),
    ).double()
    with Recorder() as recorder:
        voxelops.voxel_coords(points, grid)
        voxels = voxelops.voxelize(points, grid, 2, reduce="mean")
        layers(
            SparseTensor(voxels.features, voxels.coords, grid.shape, 1)
        ).features.sum().backward()
    assert len(recorder.calls) == 12
    for op, args in recorder.calls.items():
        differentiable = op.name() not in ("voxelops::max_pool_gradient", "voxelops::voxel_coords")
        args = [
            a.detach().requires_grad_(differentiable and a.is_floating_point())
            if isinstance(a, torch.Tensor)
            else a
            for a in args
        ]
        torch.library.opcheck(op, args)


class Detector(torch.nn.Module):
    def __init__(self, layers=nn, tensor=SparseTensor):
        super().__init__()
        self.voxelize, self.tensor = nn.Voxelize(KITTI.grid, 5, reduce="mean"), tensor
        self.backbone = second_backbone(layers, keys=layers is spconv)

    def forward(self, points):
        voxels = self.voxelize(points)
        out = self.backbone(self.tensor(voxels.features, voxels.coords, SHAPE, 1))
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
    model = Detector(*parts).train(training)
    compiled = torch.compile(model, fullgraph=True, backend=compiler, dynamic=True)
    for points in two_scans():
        with torch.set_grad_enabled(training):
            actual, expected = compiled(points), model(points)
        assert_close(actual, expected, rtol=1e-4, atol=1e-4)
        if training:
            grads = [
                torch.autograd.grad(out[0].sin().mean(), model.parameters())
                for out in (actual, expected)
            ]
            assert_close(*grads, rtol=1e-3, atol=1e-5)


def test_exported_backbone_is_right_on_another_scan(tmp_path):
    model, (first, second) = Detector().eval(), two_scans()
    program = torch.export.export(model, (first,), dynamic_shapes=[{0: torch.export.Dim("points")}])
    torch.export.save(program, tmp_path / "model.pt2")
    assert_close(torch.export.load(tmp_path / "model.pt2").module()(second), model(second))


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


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    model = nn.SparseSequential(
        nn.SubMConv2d(2, 3, 3), torch.nn.ReLU(), nn.SparseConv2d(3, 3, 3, 2)
    )
    coords = references.random_sites(np.random.default_rng(0), (9, 9), 30)
    x = SparseTensor(torch.randn(30, 2, requires_grad=True), coords, (9, 9), 2)
    expected = torch.autograd.grad(model(x).features.sum(), model.parameters())
    if reentrant:  # which only looks at plain tensors
        out = checkpoint(
            lambda f: model(x.with_features(f)).features, x.features, use_reentrant=True
        )
    else:
        out = checkpoint(model, x, use_reentrant=False).features
    out.sum().backward()
    assert_close(tuple(p.grad for p in model.parameters()), expected)


def street_voxels(_=None):
    return tuple(WORKLOADS["street"].voxels())


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(threads, start):
    threads(2)
    expected = street_voxels()
    loader = torch.utils.data.DataLoader(
        [WORKLOADS["street"].points],
        collate_fn=nn.Voxelize(WORKLOADS["street"].grid, 5, reduce="mean"),
        num_workers=1,
        multiprocessing_context=start,
        timeout=120,
    )
    assert_close(tuple(next(iter(loader))), expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_plain_fork_after_threaded_work_does_not_hang(threads):
    threads(2)
    count = len(street_voxels()[0])
    context = multiprocessing.get_context("fork")
    child = context.Process(target=lambda: exit(len(street_voxels()[0]) != count), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_python_threads():
    expected = street_voxels()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(street_voxels, range(8)):
            assert_close(result, expected, rtol=0, atol=0)

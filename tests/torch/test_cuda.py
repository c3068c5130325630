"""The main job on a whole scan, and torch's machinery, with CUDA tensors beside the CPU's."""

import copy

import pytest
import torch
from torch.testing import assert_close

import voxelops
from tests.support import networks
from tests.support.scans import WORKLOADS
from voxelops import SparseTensor, nn

pytestmark = [pytest.mark.cuda, pytest.mark.integration]
KITTI = WORKLOADS["kitti"]


@pytest.fixture(autouse=True)
def _quick(shuffle):
    """Whole scans take long enough in order, and each op's own tests shuffle it."""
    shuffle(0)


def relative_error(found, expected):
    return float((found.cpu().double() - expected.double()).norm() / expected.double().norm())


def voxels_of(points, workload=KITTI, **options):
    limits = workload.max_points, options.pop("max_voxels", workload.max_voxels)
    return voxelops.voxelize(points, workload.grid, *limits, reduce="mean", **options)


def backbone_input(points, capacity=None, **options):
    voxels = voxels_of(points, **options)
    shape = networks.BACKBONE_SHAPE
    return SparseTensor(voxels.features, voxels.coords, shape, 1, capacity=capacity)


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_voxels_and_maps_equal_the_cpus(workload):
    def results(points):
        voxels = voxels_of(points, workload)
        same = voxelops.kernel_map(voxels.coords, workload.grid.shape, 3, kind="submanifold")
        down = voxelops.kernel_map(voxels.coords, workload.grid.shape, 3, 2, 1)
        return voxels.features, voxels.coords, same.neighbors, down.neighbors, down.out_coords

    found = results(workload.points.cuda())
    assert_close(found, results(workload.points), rtol=0, atol=0, check_device=False)


def test_the_backbone_trains_as_on_the_cpu():
    """In TF32, on the tensor cores. Tanh has no kink, at which one rounding would flip a term."""
    model = networks.second_backbone(nn)
    for at in range(2, len(model), 3):
        model[at] = torch.nn.Tanh()
    results = []
    for device in ("cpu", "cuda"):
        placed = copy.deepcopy(model).to(device)
        with torch.backends.cudnn.flags(allow_tf32=True):
            y = placed(backbone_input(KITTI.points.to(device)))
            pattern = torch.arange(y.features.numel(), device=device) % 7 - 3.0
            y.features.backward(pattern.view(y.features.shape))
        results.append([y.coords, y.features.detach(), *(p.grad for p in placed.parameters())])
    (coords, *expected), (cuda_coords, *found) = results
    assert torch.equal(cuda_coords.cpu(), coords)
    # TF32 rounds each operand by up to 2^-11, in twelve layers forward and twelve back.
    assert max(map(relative_error, found, expected)) < 24 * 2**-11


@pytest.mark.pooled
def test_the_frozen_backbone_replays_from_a_graph():
    model = networks.trained(networks.second_backbone(nn)).float()
    frozen, count = voxelops.freeze(copy.deepcopy(model).cuda()), len(KITTI.points)
    capacity = [2 * count, count, count // 2, count // 2]

    def run(points):
        with torch.no_grad(), torch.autocast("cuda", torch.float16, cache_enabled=False):
            return frozen(backbone_input(points, capacity, max_voxels=count, pad=True))

    points = torch.zeros_like(KITTI.points, device="cuda")
    run(points)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = run(points)
    points.copy_(KITTI.points)
    graph.replay()
    with torch.no_grad():
        found, expected = y.trimmed(), model(backbone_input(KITTI.points))
    assert torch.equal(found.coords.cpu(), expected.coords)
    assert relative_error(found.features, expected.features) < 12 * 2**-11


class Small(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = networks.residual_net(nn).float()

    def forward(self, features, coords):
        return self.body(SparseTensor(features, coords, (9, 8, 7), 2)).features.sin()


@pytest.mark.pooled
@torch.backends.cudnn.flags(allow_tf32=False)
def test_inductor_compiles_a_training_step():
    torch.compiler.reset()
    model, x = Small().cuda(), networks.random_tensor("cuda")
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    results = []
    for module in (compiled, model):
        y = module(x.features.float(), x.coords)
        results.append([y, *torch.autograd.grad(y.sum(), model.parameters())])
    assert_close(*results, rtol=1e-4, atol=1e-4)

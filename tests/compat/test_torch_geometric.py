"""PyTorch Geometric without pyg-lib, torch_scatter or torch_cluster."""

import importlib.util

import pytest
import torch

import voxelops.compat
from tests.compat.comparing import same
from tests.support.processes import python

pytestmark = pytest.mark.integration


def check_point_functions(nn):
    x, y = torch.rand(30, 3), torch.rand(8, 3)
    batch, asking = torch.arange(30) // 10, torch.arange(8) // 4
    apart = torch.cdist(y, x).masked_fill(asking[:, None] != batch, torch.inf)
    same(nn.knn(x, y, 2, batch, asking)[1], apart.argsort()[:, :2].flatten())
    same(nn.radius(x, y, 0.5, batch, asking), (apart < 0.5).nonzero().T)
    same(nn.nearest(y, x, asking, batch), apart.argmin(1))
    among = torch.cdist(x, x).fill_diagonal_(torch.inf)
    same(nn.knn_graph(x, 1), torch.stack([among.argmin(1), torch.arange(30)]))
    same(nn.radius_graph(x, 0.3).flip(0), (among < 0.3).nonzero().T)
    farthest = (x.view(3, 10, 3) - x[::10, None]).norm(dim=2).argmax(1)
    same(
        nn.fps(x, batch, 0.2, False),
        (torch.stack([0 * farthest, farthest]) + torch.arange(0, 30, 10)).T.flatten(),
    )
    cells = (x * 2).long() @ torch.tensor([1, 3, 9]) + 27 * batch
    same(nn.voxel_grid(x, 0.5, batch, 0, 1), cells)


def check_scripted_layers(nn):
    x, edges = torch.rand(6, 4), torch.randint(6, (2, 20))
    for layer in (nn.GCNConv(4, 4), nn.SAGEConv(4, 4, "max")):
        scripted = torch.jit.script(layer)
        assert "voxelops" not in str(scripted.inlined_graph)
        same(scripted(x, edges), layer(x, edges))
    same(torch.jit.script(nn.knn)(x, x, 2), nn.knn(x, x, 2))


def check_export(nn):
    class SetAbstraction(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.PointNetConv(torch.nn.Linear(3, 4), add_self_loops=False)

        def forward(self, pos):
            centres = pos[nn.fps(pos, ratio=0.25, random_start=False)]
            return self.conv((None, None), (pos, centres), nn.radius(pos, centres, 0.4).flip(0))

    model, shapes, cloud = SetAbstraction(), [{0: torch.export.Dim.DYNAMIC}], torch.rand(90, 3)
    program = torch.export.export(model, (torch.rand(40, 3),), dynamic_shapes=shapes, strict=False)
    same(program.module()(cloud), model(cloud))


def test_point_functions_scripting_and_export():
    if not importlib.util.find_spec("torch_geometric"):
        pytest.skip("needs torch_geometric")
    python("-m", "tests.compat.test_torch_geometric")


if __name__ == "__main__":
    torch.manual_seed(0)
    voxelops.compat.install()
    for check in (check_point_functions, check_scripted_layers, check_export):
        check(importlib.import_module("torch_geometric.nn"))

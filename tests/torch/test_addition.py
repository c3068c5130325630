"""In a graph, `+` gives eager's rows in eager's order."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import voxelops
from tests.support import references
from voxelops import SparseTensor, nn

pytestmark = pytest.mark.integration
SHAPE = (9, 8)
GRID = voxelops.VoxelGrid((1, 1), (0, 0, 8, 9))


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.conv = function, nn.SubMConv2d(2, 2, 3)
        self.down, self.up = nn.SparseConv2d(2, 2, 2, 2), nn.SparseInverseConv2d(2, 2, 2)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def compiled(model, _):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)


def compiled_with_breaks(model, _):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager")


def exported(model, example):
    def rows(value):
        dynamic = {0: torch.export.Dim.AUTO}
        return [dynamic, dynamic] if isinstance(value, SparseTensor) else dynamic

    shapes = {"inputs": tuple(map(rows, example))}
    return torch.export.export(model, example, dynamic_shapes=shapes).module()


every_graph = pytest.mark.parametrize("graph", [compiled, compiled_with_breaks, exported])


def assert_eager(graph, function, example, *others):
    model = Model(function).eval().requires_grad_(False)
    traced = graph(model, example)
    for inputs in (example, *others):
        assert_close(traced(*inputs), model(*inputs))


def sites(count, seed=0):
    return references.random_sites(np.random.default_rng(seed), SHAPE, count)


def tensor(features, coords):
    return SparseTensor(features, coords, SHAPE, 2)


def rows_of(x):
    return x.features, x.coords


@every_graph
def test_a_residual_gathered_back_to_the_points(graph):
    def function(model, points):
        voxels = voxelops.voxelize(points, GRID, 3, reduce="mean")
        x = SparseTensor(voxels.features, voxels.coords, GRID.shape, 1)
        return voxelops.gather((x + model.conv(x)).features, voxels.point_voxel)

    assert_eager(graph, function, (torch.rand(30, 2) * 8,), (torch.rand(45, 2) * 8,))


def after_reading_coords(model, x):
    y = model.conv(x)
    return y.with_features(y.features + y.coords[:, 1:]) + y


def on_one_coords_tensor(model, x):
    y = model.conv(x)
    return tensor(x.features, y.coords) + y


SUMS = {
    "conv(x) + x": lambda m, x: m.conv(x) + x,
    "skip connection": lambda m, x: x + m.up(m.down(x)),
    "inverse of a sum": lambda m, x: m.up(m.down(x) + m.down(m.conv(x))),
    "coords were read": after_reading_coords,
    "one coords tensor": on_one_coords_tensor,
}


@pytest.mark.parametrize("graph", [compiled, exported])
def test_sums_on_the_sites_of_an_input(graph):
    def function(model, x):
        return {name: rows_of(add(model, x)) for name, add in SUMS.items()}

    assert_eager(graph, function, *((tensor(torch.randn(n, 2), sites(n)),) for n in (20, 33)))


OTHERS = {
    "equal": lambda coords: coords.clone(),
    "permuted": lambda coords: coords.flip(0),
    "different": lambda coords: sites(len(coords), seed=1),
}


@pytest.mark.parametrize("graph", [compiled, exported])
def test_sums_of_tensors_whose_sites_only_the_data_relates(graph):
    def function(_, features, coords, others):
        return rows_of(tensor(features, coords) + tensor(features.cos(), others))

    inputs = [(torch.randn(33, 2), sites(33), other(sites(33))) for other in OTHERS.values()]
    assert_eager(graph, function, (torch.randn(20, 2), sites(20), sites(20)), *inputs)

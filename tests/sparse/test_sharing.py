"""The kernel maps that layers share through a SparseTensor."""

import gc

import pytest
import torch

from tests.support import internals
from tests.support.networks import LIBRARIES, keyed, random_tensor
from voxelops import SparseTensor, nn


@pytest.fixture
def maps_built():
    with internals.maps_built() as built:
        yield built


def test_layers_share_maps_and_free_them_without_the_collector(maps_built):
    layers = nn.SparseSequential(
        *(nn.SubMConv3d(4, 4, 3), torch.nn.ReLU(), nn.SubMConv3d(4, 4, 3, padding=1)),
        *(nn.SparseConv3d(4, 4, 2, 2), nn.SubMConv3d(4, 4, 3), nn.SparseInverseConv3d(4, 4, 2)),
        nn.SubMConv3d(4, 4, 3),
    ).double()
    gc.disable()
    try:
        x = random_tensor("cpu")
        y = layers(x)
        y.features.sum().backward()
        assert len(maps_built) == 3
        del y
        assert [ref() for ref in maps_built] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("edit", ["torch", "numpy", "assign"])
def test_maps_never_go_stale(mode, edit):
    layer = nn.SubMConv1d(1, 1, 3, bias=False)
    torch.nn.init.ones_(layer.weight)
    with mode():
        x = SparseTensor(torch.tensor([[1.0], [10.0]]), torch.tensor([[0, 0], [0, 1]]), [9], 1)
        y = layer(x)
        for tensor in (x, y):
            if edit == "assign":
                tensor.coords = torch.tensor([[0, 0], [0, 5]])
            else:
                (tensor.coords if edit == "torch" else tensor.coords.numpy())[1, 1] = 5
        assert layer(x).features.tolist() == [[1], [10]]
        assert layer(y).features.tolist() == y.features.tolist() == [[11], [11]]


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_layers_wait_only_to_make_sites_or_to_compare_a_callers_coords(count_syncs, library):
    x, key = random_tensor("cuda", library=library), keyed(library, "down")
    same = library.SubMConv3d(4, 4, 3).double().cuda()
    down = library.SparseConv3d(4, 4, 2, 2, **key).double().cuda()
    up = library.SparseInverseConv3d(4, 4, 2, **key).double().cuda()
    made = []
    assert count_syncs(lambda: made.append(same(x))) == 1
    assert count_syncs(lambda: same(x)) <= 1
    assert count_syncs(lambda: (made[0] + same(made[0])).features.sum().backward()) == 0
    assert count_syncs(lambda: same(up(same(down(made[0]))))) == 1

"""A layer notices every edit of the coordinates that a caller holds, however they are laid out."""

import pytest
import torch

from voxelops import SparseTensor, VoxelGrid, nn, voxelize
from voxelops.compat import torchsparse

LAYOUTS = {
    "contiguous": lambda coords: coords,
    "int64": lambda coords: coords.long(),
    "strided": lambda coords: coords.T.contiguous().T,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_of_the_last_entry_through_numpy(layout):
    coords = LAYOUTS[layout](torch.tensor([[0, 0], [0, 1], [0, 2]], dtype=torch.int32))
    x, layer = SparseTensor(torch.ones(3, 1), coords, [9], 1), nn.SubMConv1d(1, 1, 3, bias=False)
    torch.nn.init.ones_(layer.weight)
    assert layer(x).features.flatten().tolist() == [2, 3, 2]
    coords.numpy()[-1, -1] = 8
    assert layer(x).features.flatten().tolist() == [2, 2, 1]


def on_a_line(cuda):
    points = torch.tensor([[0.5], [1.5], [2.5]], device=cuda)
    coords = voxelize(points, VoxelGrid([1], [0, 9]), 1).coords
    layer = nn.SubMConv1d(1, 1, 3, bias=False).to(cuda)
    torch.nn.init.ones_(layer.weight)
    return SparseTensor(torch.ones_like(points), coords, [9], 1), layer


@pytest.mark.parametrize("alias", [lambda t: t.data, torch.from_dlpack], ids=["data", "dlpack"])
def test_an_edit_that_torch_does_not_count_is_followed_or_refused(cuda, device_assert, alias):
    x, layer = on_a_line(cuda)
    alias(x.coords)[-1, -1] = 8
    assert layer(x).features.flatten().tolist() == [2, 2, 1]
    alias(x.coords)[0, -1] = 7
    with device_assert("an edit that torch does not count"):
        layer(x)
    x.coords = x.coords
    assert layer(x).features.flatten().tolist() == [2, 1, 2]


@pytest.mark.parametrize("row", [[0, 1], [0, 9], [-1, -1]], ids=str)
def test_such_an_edit_cannot_spoil_the_coordinates_of_voxelize(cuda, device_assert, row):
    x, layer = on_a_line(cuda)
    x.coords.data[-1] = torch.tensor(row)
    with device_assert("coords must be distinct"):
        layer(x)


def test_the_assertions_cost_three_launches_and_no_sync(simulator):
    x, layer = on_a_line("cuda")
    with simulator.counted() as first:
        y = layer(x)
    with simulator.counted() as unseen:
        layer(y)
    assert torch.equal(y.coords, x.coords)
    with simulator.counted() as held:
        layer(y)
    assert (first.syncs, held.syncs, held.launches) == (0, 0, unseen.launches + 3)


@pytest.mark.pooled
def test_the_assertions_are_captured_in_a_cuda_graph(cuda):
    x, layer = on_a_line(cuda)
    with torch.no_grad():
        y = layer(x)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            middle = layer(y)
            again = SparseTensor(middle.features, middle.coords, [9], 1)
            outs = [layer(middle), layer(again), layer(again)]
    y.features.mul_(2)
    graph.replay()
    assert [out.features.flatten().tolist() for out in outs] == [[24, 34, 24]] * 3


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_torchsparse_follows_or_refuses_an_edit(cuda, device_assert, mode):
    layer = torchsparse.nn.Conv3d(1, 1, 3).to(cuda)
    torch.nn.init.ones_(layer.kernel)
    with mode():
        coords = torch.tensor([[at, 0, 0, 0] for at in range(3)], dtype=torch.int32, device=cuda)
        y = layer(torchsparse.SparseTensor(torch.ones(3, 1, device=cuda), coords, version="1.4"))
        assert layer(y).feats.flatten().tolist() == [5, 7, 5]
        (y.coords if y.coords.is_inference() else y.coords.data)[-1, 0] = 8
        with device_assert("an edit that torch does not count"):
            layer(y)
        y.coords = y.coords.clone()
        assert layer(y).feats.flatten().tolist() == [5, 5, 2]

"""What is derived lazily is reused only where it is known to be written and current."""

import pytest
import torch

import voxelops
from tests.support import internals
from tests.support.networks import random_tensor
from voxelops import nn


@pytest.fixture
def convolve():
    x = random_tensor("cpu")
    weight = torch.randn(3, 4, 3, 3, 3).double()
    return lambda mapped: voxelops.sparse_conv(x.features, weight, mapped)


def new_map():
    x = random_tensor("cpu")
    return voxelops.kernel_map(x.coords, x.spatial_shape, 3, kind="submanifold")


def test_a_plan_is_made_once_for_each_stream(convolve):
    with internals.pretend_scope(stream=1):
        mapped = new_map()
    for stream, made in [(1, 1), (1, 0), (2, 1), (2, 0)]:
        with internals.pretend_scope(stream), internals.layouts_derived() as plans:
            convolve(mapped)
        assert len(plans) == made


def test_no_plan_crosses_the_edge_of_a_capture(convolve):
    with internals.pretend_scope(1):
        outside = new_map()
    with internals.pretend_scope(1, capture=7):
        inside = new_map()
    for mapped, capture, made in [(outside, 7, 2), (outside, 0, 1), (inside, 7, 1), (inside, 0, 2)]:
        with internals.pretend_scope(1, capture), internals.layouts_derived() as plans:
            assert torch.equal(convolve(mapped), convolve(mapped))
        assert len(plans) == made


def test_layers_share_maps_within_a_stream():
    x, layer = random_tensor("cpu"), nn.SubMConv3d(4, 4, 3).double()
    x = layer(x)
    for stream, made in [(1, 1), (1, 0), (2, 1)]:
        with internals.pretend_scope(stream), internals.maps_built() as built:
            layer(x)
        assert len(built) == made


def test_an_edit_of_voxelized_coordinates_is_checked(device):
    grid = voxelops.VoxelGrid((1, 1, 1), (0, 0, 0, 4, 4, 4))
    voxels = voxelops.voxelize(torch.rand(50, 3, device=device) * 4, grid, 1, reduce="mean")
    layer = nn.SubMConv3d(3, 2, 3).to(device)
    with pytest.raises(ValueError, match="must lie within spatial_shape"):
        layer(voxelops.SparseTensor(voxels.features, voxels.coords, (4, 4, 2), 1))
    layer(x := voxelops.SparseTensor(voxels.features, voxels.coords, grid.shape, 1))
    voxels.coords[1] = voxels.coords[0]
    with pytest.raises(ValueError, match="row 1 repeats"):
        layer(x)


@pytest.mark.cuda
@pytest.mark.pooled
def test_a_busy_cuda_stream_shares_a_map_and_a_table_with_another():
    x, layer = random_tensor("cuda"), nn.SubMConv3d(4, 3, 3).double().cuda()
    x = layer(x).with_features(x.features)
    other, keys = nn.SubMConv3d(4, 3, 5).double().cuda(), torch.arange(500, device="cuda")
    table = voxelops.HashTable(torch.int64, torch.int64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        table.insert(keys, keys)
        torch.cuda._sleep(200_000_000)
        table.update(keys, keys + 1)
        slow = other(x)
    fast, (values, _) = other(x), table.query(keys)
    torch.cuda.synchronize()
    assert torch.equal(fast.features, slow.features)
    assert torch.equal(values, keys + 1)

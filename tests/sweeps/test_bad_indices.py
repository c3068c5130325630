"""Where a call must not sync, a bad index or offset raises on the CPU and asserts on CUDA."""

import pytest
import torch

import voxelops as vx
from voxelops.compat import mmcv, pointops, pytorch3d, torch_scatter

GRID = vx.VoxelGrid((1, 1, 1), (0, 0, 0, 1, 1, 1))

# Each takes [6, 3] rows and six indices of them.
INDEXED = {
    "scatter_sum": lambda x, i: torch_scatter.scatter_sum(x, i, 0, dim_size=6),
    "scatter_mul": lambda x, i: torch_scatter.scatter_mul(x, i, 0, dim_size=6),
    "scatter_max": lambda x, i: torch_scatter.scatter_max(x.T, i, 1, dim_size=6),
    "scatter_min of integers": lambda x, i: torch_scatter.scatter_min(x.long(), i, 0, dim_size=6),
    "scatter_softmax": lambda x, i: torch_scatter.scatter_softmax(x, i, 0, dim_size=6),
    "scatter by element": lambda x, i: torch_scatter.scatter(x, i.repeat(3, 1).T, 0, dim_size=6),
    "gather_coo": torch_scatter.gather_coo,
    "masked_gather": lambda x, i: pytorch3d.masked_gather(x[None], i[None]),
    "grouping": lambda x, i: pointops.grouping(i.view(2, 3), x, x),
    "attention_fusion_step": lambda x, i: pointops.attention_fusion_step(x, x[..., None], i, i * 0),
    "knn_gather": lambda x, i: pytorch3d.knn_gather(x[None], i.view(1, 2, 3)),
    "grouping_operation": lambda x, i: mmcv.grouping_operation(x.T[None], i.view(1, 2, 3)),
    "three_interpolate": lambda x, i: mmcv.three_interpolate(
        x.T[None], i.view(1, 2, 3), x[None, :2]
    ),
}

# Each takes those rows and the offsets of three parts.
RAGGED = {
    "knn": lambda x, at: vx.knn(x, x, 1, offsets=at, query_offsets=at),
    "ball_query": lambda x, at: vx.ball_query(x, x, 1.0, 2, offsets=at, query_offsets=at),
    "farthest_points": lambda x, at: vx.farthest_points(x, 1, offsets=at),
    "roi_point_pool": lambda x, at: vx.roi_point_pool(
        x, x.repeat(1, 3)[:, :7], 2, offsets=at, box_offsets=at
    ),
    "segment_reduce": vx.segment_reduce,
    "voxel_coords": lambda x, at: vx.voxel_coords(x, GRID, offsets=at),
    "padded voxelize": lambda x, at: vx.voxelize(x, GRID, 1, 2, offsets=at, pad=True),
    "knn_query": lambda x, at: pointops.knn_query(1, x, at[1:]),
    "segment_csr": torch_scatter.segment_csr,
}


@pytest.fixture
def refused(request, device):
    """`with refused(the CPU's error, its text):`"""
    if device.type == "cpu":
        return lambda error, text: pytest.raises(error, match=text)
    return lambda _, text: request.getfixturevalue("device_assert")(text)


@pytest.mark.parametrize("bad", [6, -2, 2**32 + 1])
@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range(device, refused, name, bad):
    x, index = torch.rand(6, 3).to(device), torch.tensor([0, 5, 1, bad, 2, 2]).to(device)
    INDEXED[name](x, index.clamp(0, 5))
    with refused(IndexError, "index"):
        INDEXED[name](x, index)


def test_an_int32_index_out_of_range(device, refused):
    x, index = torch.rand(6, 3).to(device), torch.tensor([0, 5, 1, 6, 2, 2]).int().to(device)
    INDEXED["grouping_operation"](x, index.clamp(0, 5))
    with refused(IndexError, "index"):
        INDEXED["grouping_operation"](x, index)


@pytest.mark.parametrize("offsets", [[0, 4, 2, 6], [0, 2**40, -7, 6]], ids=str)
@pytest.mark.parametrize("name", RAGGED)
def test_offsets_that_do_not_rise(device, refused, name, offsets):
    x = torch.rand(6, 3).to(device)
    RAGGED[name](x, torch.tensor([0, 2, 2, 6]).to(device))
    with refused(ValueError, "offsets must rise from 0 to the number of rows"):
        RAGGED[name](x, torch.tensor(offsets).to(device))


def test_runs_of_integers_that_fall():
    with pytest.raises(ValueError, match="indptr must not fall"):
        torch_scatter.segment_csr(torch.arange(6), torch.tensor([0, 4, 2, 6]))


@pytest.mark.parametrize("name", INDEXED)
def test_the_check_needs_no_sync(count_syncs, name):
    x, index = torch.rand(6, 3).cuda(), torch.arange(6).cuda()
    assert count_syncs(lambda: INDEXED[name](x, index)) == 0

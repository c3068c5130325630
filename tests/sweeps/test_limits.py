"""Sizes past the limits, failed allocations, and tensors past 2^31 elements."""

import os

import pytest
import torch

import voxelops as vx
from tests.support.backends import SANITIZE

GRID = vx.VoxelGrid((1,), (0, 2**20))
linux_only = pytest.mark.skipif(not os.path.exists("/proc/self") or SANITIZE, reason="reads /proc")
large = pytest.mark.skipif(os.environ.get("VOXELOPS_LARGE") != "1", reason="needs 20 GB")


def endless(*columns, dtype=torch.int32, rows=2**31):
    return torch.zeros(1, *columns, dtype=dtype).expand(rows, *columns)


@pytest.mark.parametrize(
    "call",
    [
        lambda: vx.voxel_coords(endless(1, dtype=torch.float32), GRID),
        lambda: vx.voxelize([endless(1, dtype=torch.float16, rows=2**30)] * 2, GRID, 1),
        lambda: vx.kernel_map(endless(2), [9], 3, kind="submanifold"),
        lambda: vx.kernel_map(endless(2), [9], 3),
        lambda: vx.kernel_map(endless(4, rows=2**24), [9] * 3, 7),
        lambda: vx.sort_by_key(endless()),
        lambda: vx.unique_coords(endless(2)),
        lambda: vx.scatter(endless(1, dtype=torch.float32), endless(), 1),
        lambda: vx.HashTable(torch.int32, torch.int32).insert(endless()),
        lambda: vx.PointIndex(endless(3, dtype=torch.float32)),
        lambda: vx.SparseTensor.from_points(endless(3, dtype=torch.float32), 1),
        lambda: vx.VoxelGrid.around(endless(3, dtype=torch.float32), 1),
        lambda: vx.nms(endless(4, dtype=torch.float32), endless(dtype=torch.float32), 0.5),
    ],
)
def test_too_many_rows_are_refused_before_any_copy(memory_cap, call):
    with memory_cap(), pytest.raises(ValueError, match=r"at most|limit"):
        call()


@linux_only
def test_a_failed_allocation_is_an_exception(memory_cap, threads):
    threads(2)
    with memory_cap(), pytest.raises(RuntimeError, match="allocate"):
        vx.voxelize(torch.ones(9, 1), GRID, 2**30)
    # Scratch memory is asked for from inside a kernel.
    points = torch.ones(2**24, 1)
    with memory_cap(230 << 20), pytest.raises(RuntimeError, match="allocate"):
        vx.voxelize(points, GRID, 1)
    assert vx.voxelize(points[:9], GRID, 1).counts.tolist() == [1]


ROWS, COLUMNS = 2**20 + 8, 2048


def numbered_rows(dtype=torch.float16):
    """Past 2^31 elements. The first column numbers the rows, modulo 251."""
    values = torch.ones(ROWS, COLUMNS, dtype=dtype)
    values[:, 0] = torch.arange(ROWS) % 251
    return values


def line_map(**window):
    coords = torch.nn.functional.pad(torch.arange(ROWS)[:, None], (1, 0))
    return vx.kernel_map(coords, [ROWS], **window)


@large
def test_large_voxelize():
    points = numbered_rows(torch.float32)
    points[:, 0] = torch.arange(ROWS)
    voxels = vx.voxelize(points, vx.VoxelGrid((1,), (0, ROWS)), 1)
    assert torch.equal(voxels.features[:, 0], points)


@large
def test_large_scatter():
    values = numbered_rows()
    out = vx.scatter(values, torch.arange(ROWS).flip(0), ROWS, "max")
    assert torch.equal(out[:, :2], values[:, :2].flip(0))
    assert out[:, -1].eq(1).all()


@large
def test_large_pooling():
    values = numbered_rows()
    out = vx.sparse_max_pool(values, line_map(kernel_size=3, kind="submanifold"))
    assert torch.equal(out[:, 0].float(), torch.max_pool1d(values[None, :, 0].float(), 3, 1, 1)[0])
    assert out[:, -1].eq(1).all()


@large
def test_large_convolution():
    mapped, values = line_map(kernel_size=1), numbered_rows(torch.float32)
    weight = torch.ones(1, COLUMNS, 1, requires_grad=True)
    out = vx.sparse_conv(values.requires_grad_(), weight, mapped)
    assert torch.equal(out[:, 0], values[:, 0] + COLUMNS - 1)
    last = torch.nn.functional.one_hot(torch.tensor(ROWS - 1)).float()[:, None]
    to_values, to_weight = torch.autograd.grad(out, (values, weight), last)
    assert torch.equal(to_weight[0, :, 0], values[-1])
    assert torch.equal(to_values[:, -1], last[:, 0])

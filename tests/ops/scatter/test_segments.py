"""Winning rows, softmax within groups, and reductions of consecutive rows."""

import pytest
import torch

import voxelops as vx


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_the_first_tied_row_wins(device, reduce):
    src, index = torch.randint(3, (40, 2, 3)).float(), torch.randint(-1, 5, (40,))
    want = torch.full((6, 2, 3), -1)
    for group in range(5):
        rows = (index == group).nonzero()[:, 0]
        want[group] = rows[getattr(src[rows].numpy(), f"arg{reduce}")(0)]
    src, index = src.to(device), index.to(device)
    values, rows = vx.scatter(src, index, 6, reduce, return_index=True)
    assert torch.equal(rows.cpu(), want)
    assert torch.equal(values[:5], src.gather(0, rows[:5]))


def test_no_row_wins_against_out(device):
    src, index = (
        torch.tensor([1.0, 5.0, 2.0], device=device),
        torch.tensor([0, 1, 2], device=device),
    )
    out = torch.full((4,), 2.0, device=device)
    values, rows = vx.scatter(src, index, 4, "max", out=out, return_index=True)
    assert (values.tolist(), rows.tolist()) == ([2, 5, 2, 2], [-1, 1, -1, -1])
    with pytest.raises(ValueError, match="return_index needs reduce to be 'max' or 'min'"):
        vx.scatter(src, index, 4, return_index=True)


def test_softmax(device):
    src, index = (torch.randn(30, 2) + 500).requires_grad_(), torch.randint(-1, 4, (30,))
    want = torch.zeros(30, 2)
    for group in range(4):
        want[index == group] = src[index == group].softmax(0)
    got, grad = vx.scatter_softmax(src.to(device), index.to(device), 5).cpu(), torch.randn(30, 2)
    torch.testing.assert_close(*([x, *torch.autograd.grad(x, src, grad)] for x in (got, want)))
    with pytest.raises(IndexError, match="below 3"):
        vx.scatter_softmax(src.to(device), index.to(device), 3)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
def test_segments(device, reduce):
    src, offsets = torch.randn(20, 3, requires_grad=True), torch.tensor([0, 0, 7, 7, 8, 20, 20])
    want = torch.segment_reduce(src, reduce, offsets=offsets).where(offsets.diff()[:, None] > 0, 0)
    got, grad = (
        vx.segment_reduce(src.to(device), offsets.to(device), reduce).cpu(),
        torch.rand(6, 3),
    )
    torch.testing.assert_close(*([x, *torch.autograd.grad(x, src, grad)] for x in (got, want)))


def test_offsets_must_cover_the_rows():
    with pytest.raises(ValueError, match="offsets must rise from 0 to the number of rows, 4"):
        vx.segment_reduce(torch.ones(4), torch.tensor([0, 3]))

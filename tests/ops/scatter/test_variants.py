"""CUDA reads four channels at once where a row's length and address allow it."""

import pytest
import torch

from voxelops import bev_pool, gather, gather_points, scatter

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
layouts = pytest.mark.parametrize(("channels", "start"), [(3, 0), (8, 0), (8, 1)])


def rows_at(device, dtype, rows, channels, start):
    """Small whole numbers, in a view that begins `start` elements into its storage."""
    flat = torch.randint(0, 4, (start + rows * channels,)).to(device, dtype)
    return flat[start:].view(rows, channels)


@layouts
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_gathers(device, dtype, channels, start):
    src, index = rows_at(device, dtype, 9, channels, start), torch.randint(-1, 9, (40,))
    padded = torch.cat([src.cpu(), torch.full((1, channels), 7, dtype=dtype)])
    assert torch.equal(gather(src, index.to(device), fill=7).cpu(), padded[index])
    columns = torch.randint(0, channels, (1, 40))
    assert torch.equal(
        gather_points(src[None], columns.to(device))[0].cpu(), padded[:9, columns[0]]
    )


@layouts
@pytest.mark.parametrize("dtype", FLOATS)
def test_scatters_with_runs_between_single_rows(device, dtype, channels, start):
    sizes = [5, 0, 800, 1, 218, 256]
    index = torch.arange(6).repeat_interleave(torch.tensor(sizes))[torch.randperm(sum(sizes))]
    src = rows_at(device, dtype, len(index), channels, start).requires_grad_()
    plain = src.detach().cpu().double()
    sums = plain.new_zeros(6, channels).index_add(0, index, plain)
    assert torch.equal(scatter(src, index.to(device), 6).cpu(), sums.to(dtype))

    maxima, winners = scatter(src, index.to(device), 6, "max", return_index=True)
    (grad,) = torch.autograd.grad(maxima, src, torch.ones_like(maxima))
    won = torch.zeros_like(plain)
    for group in (0, 2, 3, 4, 5):
        values, rows = plain.where(index[:, None] == group, -1).max(0)
        assert torch.equal(maxima[group].cpu().double(), values)
        assert torch.equal(winners[group].cpu(), rows)
        won[rows, range(channels)] = 1
    assert torch.equal(grad.cpu().double(), won)


@layouts
@pytest.mark.parametrize("dtype", FLOATS[:2])
def test_weighted_sums(device, dtype, channels, start):
    features = rows_at(device, dtype, 300, channels, start).requires_grad_()
    depth = rows_at(device, dtype, 300, 5, 0).requires_grad_()
    cells = torch.randint(0, 40, (300, 5)).clamp(max=11)
    coords = torch.stack([cells // 7, cells % 7], 2).to(device)
    out = bev_pool(features, coords, (7,), 2, depth=depth)
    plain = [x.detach().cpu().requires_grad_() for x in (features, depth)]
    terms = (plain[0][:, None] * plain[1][..., None]).flatten(0, 1)
    wanted = terms.new_zeros(14, channels).index_add(0, cells.flatten(), terms).view(2, 7, -1).mT
    assert torch.equal(out.cpu(), wanted)
    grad = torch.randint(0, 4, out.shape).to(dtype)
    actual = torch.autograd.grad(out, (features, depth), grad.to(device))
    assert all(
        map(torch.equal, [x.cpu() for x in actual], torch.autograd.grad(wanted, plain, grad))
    )

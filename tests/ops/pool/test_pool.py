import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from tests.support import references
from voxelops import kernel_map, sparse_avg_pool, sparse_max_pool

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def check(pool, reference, device, seed, ndim):
    rng = np.random.default_rng(seed)
    window, shape = references.random_window(rng, ndim, "regular")
    window["padding"] = tuple(map(min, window["padding"], [k // 2 for k in window["kernel_size"]]))
    coords = references.random_sites(rng, shape, 80)
    mapped = kernel_map(coords.to(device), shape, **window)
    dtype = DTYPES[seed % 4]
    # Few distinct values, so that ties are common.
    x = torch.randint(-4, 3, (len(coords), int(rng.choice([1, 7, 33, 270])))).double()
    ours = x.to(device, dtype, copy=True).requires_grad_()
    out = pool(ours, mapped)
    dense = reference(x.requires_grad_(), coords, shape, window)
    expected = references.sample(dense, mapped.out_coords.cpu())
    grad = torch.randint_like(expected, 1, 5)
    assert_close(out.cpu(), expected.to(dtype))
    (actual,), (wanted,) = (
        torch.autograd.grad(out, ours, grad.to(out)),
        torch.autograd.grad(expected, x, grad),
    )
    assert_close(actual.cpu(), wanted.to(dtype))


def dense_max(x, coords, shape, window):
    dense = references.densify(x, coords, shape, fill=-torch.inf)
    return getattr(functional, f"max_pool{len(shape)}d")(dense, **window)


def dense_mean(x, coords, shape, window):
    def total(values):
        ones = torch.ones(values.shape[1], 1, *window["kernel_size"]).double()
        dense = references.densify(values, coords, shape)
        return references.dense_conv(dense, ones, None, len(ones), False, **window)

    return total(x) / total(torch.ones(len(x), 1).double()).clamp(min=1)


@pytest.mark.parametrize("seed", range(12))
def test_max_matches_torch_with_ties(device, seed):
    check(sparse_max_pool, dense_max, device, seed, seed % 3 + 1)


@pytest.mark.parametrize("seed", range(12))
def test_mean_matches_torch(device, seed):
    check(sparse_avg_pool, dense_mean, device, seed, seed // 3 + 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("channels", "start"), [(3, 0), (8, 0), (8, 1)])
def test_every_dtype_and_vector_width(device, dtype, channels, start):
    """A view that begins off a multiple of 16 bytes cannot be read in vectors."""
    mapped = kernel_map(torch.tensor([[0, x] for x in range(41)], device=device), (41,), 3, 2)
    flat = torch.randint(-3, 3, (start + 41 * channels,)).to(device, dtype)
    x = flat[start:].view(41, channels).requires_grad_()
    plain = x.detach().cpu().double().requires_grad_()
    windows = plain.unfold(0, 3, 2)
    grad = torch.randint(1, 5, (20, channels)).double()
    ties = windows == windows.amax(2, keepdim=True)
    first = ties & (ties.cumsum(2) == 1)
    assert_close(sparse_avg_pool(x, mapped).cpu(), windows.mean(2).to(dtype))
    for all_ties, winners in [(False, first), (True, ties)]:
        out = sparse_max_pool(x, mapped, all_ties=all_ties)
        assert torch.equal(out.cpu().double(), windows.amax(2))
        (actual,) = torch.autograd.grad(out, x, grad.to(out))
        (wanted,) = torch.autograd.grad(windows, plain, winners * grad[..., None])
        assert torch.equal(actual.cpu().double(), wanted)


@pytest.mark.parametrize("seed", range(4))
def test_every_instruction_set(isa, seed):
    check(sparse_max_pool, dense_max, "cpu", seed, 2)
    check(sparse_avg_pool, dense_mean, "cpu", seed, 2)


@pytest.mark.parametrize(
    "values", [[-3, -1, -2], [1, np.nan, 2], [np.nan, 1, np.nan], [-np.inf] * 3, [2, 2, 1]]
)
def test_special_values_follow_torch(device, values):
    mapped = kernel_map(torch.tensor([[0, 0], [0, 1], [0, 2]], device=device), (3,), 3)
    x = torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
    out, expected = sparse_max_pool(x[:, None], mapped), functional.max_pool1d(x[None], 3)
    assert_close(out, expected, equal_nan=True)
    assert_close(torch.autograd.grad(out, x), torch.autograd.grad(expected, x))


def test_inactive_sites_do_not_count(device):
    mapped = kernel_map(torch.tensor([[0, 0, 0, 0], [0, 0, 0, 1]], device=device), (4, 4, 4), 2, 2)
    x = torch.tensor([[-3.0], [-1.0]], device=device)
    assert mapped.out_coords.tolist() == [[0, 0, 0, 0]]
    assert (sparse_max_pool(x, mapped).item(), sparse_avg_pool(x, mapped).item()) == (-1, -2)


@pytest.mark.parametrize("pool", [sparse_max_pool, sparse_avg_pool])
def test_empty(device, pool):
    mapped = kernel_map(torch.empty(0, 2, dtype=torch.int32, device=device), (4,), 2, 2)
    x = torch.empty(0, 3, device=device, requires_grad=True)
    out = pool(x, mapped)
    assert out.shape == torch.autograd.grad(out.sum(), x)[0].shape == (0, 3)


def test_every_half_value_survives(device):
    every = torch.arange(-(2**15), 2**15, device=device).short()
    mapped = kernel_map(torch.tensor([[0, 0], [0, 1]], device=device), (2,), 2)
    for dtype in (torch.float16, torch.bfloat16):
        x = torch.stack([every, every.roll(7)]).view(dtype)
        expected = ((x[0].float() + x[1].float()) / 2).to(dtype)
        assert_close(sparse_avg_pool(x, mapped)[0], expected, rtol=0, atol=0, equal_nan=True)

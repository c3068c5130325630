"""gather, scatter, dynamic_scatter and gather_points against plain torch."""

import pickle

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import voxelops
from tests.support import internals
from voxelops import dynamic_scatter, gather, gather_points, scatter

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
REDUCTIONS = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin"}
NAN, INF = float("nan"), float("inf")


def reference(src, index, size, reduce):
    src, index = src[index >= 0].double(), index[index >= 0].long()
    spread = index.view(-1, *[1] * (src.ndim - 1)).expand_as(src)
    out = src.new_zeros(size, *src.shape[1:])
    return out.scatter_reduce(0, spread, src, REDUCTIONS[reduce], include_self=False)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.uint8, torch.bool])
@pytest.mark.parametrize("shape", [(9,), (9, 70), (9, 2, 3), (9, 0)])
def test_gathers_rows(device, dtype, shape):
    src = torch.randint(0, 3, shape, device=device).to(dtype)
    index = torch.randint(-1, 9, (5, 8), device=device).T
    padded = torch.cat([src, torch.ones_like(src[:1])])
    assert_close(gather(src, index, fill=1), padded[index], rtol=0, atol=0)
    assert gather(src, index[0, :0].int()).shape == (0, *shape[1:])


def test_gather_fills(device):
    index = torch.tensor([-1], device=device)
    for dtype, fill in [(torch.half, -INF), (torch.uint8, 255), (torch.int64, 2**63 - 1)]:
        empty = torch.zeros(0, 2, dtype=dtype, device=device)
        assert gather(empty, index, fill).tolist() == [[fill, fill]]
    for fill in (0.5, 256, NAN):
        with pytest.raises(ValueError, match="fill"):
            gather(index.to(torch.uint8), index, fill)


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_scatters_rows(device, reduce, dtype):
    for shape in [(200,), (200, 3, 2), (40, 300), (0, 4), (5, 0)]:
        src = torch.randn(shape, device=device).to(dtype)
        index = torch.randint(-1, 30, shape[:1], device=device)
        expected = reference(src, index, 33, reduce).to(dtype)
        assert_close(scatter(src, index, 33, reduce), expected)
    assert scatter(src, index * 0 - 1, 0, reduce).shape == (0, 0)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_one_crowded_row_accumulates_in_float32(device, reduce):
    src = (torch.randint(0, 4, (140_000, 2), device=device) / 8).half().requires_grad_()
    index = torch.ones(1, dtype=torch.int32, device=device).expand(len(src))
    result = scatter(src, index, 2, reduce)
    assert_close(result, reference(src, index, 2, reduce).half())
    (grad,) = torch.autograd.grad(result, src, torch.full_like(result, 1024))
    if reduce in ("max", "min"):
        first = (src == result[1]).int().argmax(0)
        assert grad.T.nonzero()[:, 1].tolist() == first.tolist()
    else:
        assert_close(grad, torch.full_like(grad, 1024 / (len(src) if reduce == "mean" else 1)))


@pytest.mark.parametrize(("reduce", "sign"), [("max", 1), ("min", -1)])
def test_ties_infinities_and_nan(device, reduce, sign):
    src = sign * torch.tensor([-3, -1, -1, -INF, -INF, 1, NAN, INF, NAN, 7], device=device)
    index = torch.tensor([0, 0, 0, 1, 1, 2, 2, 2, 2, -1], device=device)
    result = scatter(src.requires_grad_(), index, 4, reduce)
    assert_close(result.cpu(), sign * torch.tensor([-1, -INF, NAN, 0]), equal_nan=True)
    result.backward(torch.tensor([1, INF, 3, 4], device=device))
    assert src.grad.tolist() == [0, 1, 0, INF, 0, 0, 3, 0, 0, 0]


@pytest.mark.parametrize(
    ("reduce", "expected"),
    [("sum", [6, -5, 3]), ("mean", [4, -5, 3]), ("max", [3, -5, 2]), ("min", [1, -5, 1])],
)
def test_scatters_into_out(device, reduce, expected):
    out = torch.tensor([2.0, 9, -5, 9, 2, 9], device=device)[::2]
    src, index = torch.tensor([1.0, 3, 1], device=device), torch.tensor([0, 0, 2], device=device)
    assert scatter(src, index, 3, reduce, out=out) is out
    assert out.tolist() == expected


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter_gradients(device, reduce):
    src, start = (torch.randn(n, 2, device=device).double().requires_grad_() for n in (7, 4))
    index = torch.tensor([2, 0, -1, 2, 2, 3, 0], device=device)
    assert gradcheck(lambda s, o: scatter(s, index, 4, reduce, out=o.clone()), (src, start))
    assert gradgradcheck(lambda s: scatter(s, index, 4, reduce), src)


def test_gather_gradients(device):
    src = torch.randn(2, 3, 4, device=device).double().requires_grad_()
    index = torch.tensor([[1, 1, 0], [3, 0, 3]], device=device)
    for check in (gradcheck, gradgradcheck):
        assert check(lambda s: gather(s, index[0] - 1, 2.0), src)
        assert check(lambda s: gather_points(s, index), src)


@pytest.mark.parametrize("stray", [-2, 3, 2**32, -(2**63)])
def test_an_index_out_of_range(device, stray):
    src, index = torch.ones(3, 2, device=device), torch.tensor([0, stray, 2], device=device)
    out = src.clone()
    for call in (
        lambda **options: gather(src, index, **options),
        lambda **options: scatter(src, index, 3, **options),
        lambda **options: gather_points(src.T[None], index[None], **options)[0].T,
    ):
        with pytest.raises(IndexError, match=f"below 3, got {stray} at position 1"):
            call()
        assert call(check=False).tolist() == [[1, 1], [0, 0], [1, 1]]
    with pytest.raises(IndexError):
        scatter(src, index, 3, out=out)
    assert torch.equal(out, src)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_dynamic_scatter_of_a_shuffled_batch(device, reduce):
    coords = torch.randint(-1, 4, (900, 4), dtype=torch.int32, device=device)
    features = torch.randn(5, 900, device=device).T.requires_grad_()
    layer = pickle.loads(pickle.dumps(voxelops.nn.DynamicScatter(reduce, drop_negative=True)))
    reduced, unique = layer(features, coords)
    valid = (coords >= 0).all(1)
    expected_coords, inverse = coords[valid].unique(dim=0, return_inverse=True)
    expected = reference(features[valid], inverse, len(expected_coords), reduce).float()
    assert torch.equal(unique, expected_coords)
    assert_close(reduced, expected)
    grad = torch.randn_like(reduced)
    assert_close(*(torch.autograd.grad(y, features, grad) for y in (reduced, expected)))


def test_dynamic_scatter_keeps_negative_cells(device):
    def sums(rows, **options):
        ones, coords = torch.ones(len(rows), 1, device=device), torch.tensor(rows, device=device)
        reduced, coords = dynamic_scatter(ones, coords, "sum", **options)
        return dict(zip(map(tuple, coords.tolist()), reduced.flatten().tolist(), strict=True))

    batched = [[0, -1, 4], [0, 0, 4], [-1, -1, -1], [0, -1, -1], [0, -1, 4]]
    assert sums(batched) == {(0, -1, -1): 1, (0, -1, 4): 2, (0, 0, 4): 1}
    assert sums(batched, drop_negative=True) == {(0, 0, 4): 1}
    assert sums([[-1, -1], [-1, 0], [0, 0]]) == {(-1, -1): 1, (-1, 0): 1, (0, 0): 1}


def test_dynamic_scatter_of_nothing(device):
    features = torch.zeros(0, 4, device=device, requires_grad=True)
    reduced, coords = dynamic_scatter(features, torch.zeros(0, 3, dtype=torch.int32, device=device))
    reduced.sum().backward()
    assert (reduced.shape, coords.shape, features.grad.shape) == ((0, 4), (0, 3), (0, 4))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("sizes", [(2, 5, 40, 100), (3, 1, 900, 17), (0, 2, 3, 4), (2, 2, 3, 0)])
def test_gathers_points(device, dtype, sizes):
    batch, channels, n, m = sizes
    features = torch.randn(batch, n, channels, device=device).to(dtype).mT.requires_grad_()
    index = torch.randint(n, (batch, m), device=device)
    result = gather_points(features, index.int())
    expected = features.double().gather(2, index[:, None].expand(-1, channels, -1)).to(dtype)
    assert torch.equal(result, expected)
    grad = torch.randn_like(result)
    assert_close(*(torch.autograd.grad(y, features, grad) for y in (result, expected)))


def results_and_gradients(device, n):
    generator = torch.Generator().manual_seed(0)
    src = torch.randn(n, 19, generator=generator).to(device).requires_grad_()
    index = (torch.rand(n, generator=generator) ** 4 * 500).long().to(device)
    results = [scatter(src, index, 500, reduce) for reduce in REDUCTIONS]
    results += [gather(src, index), gather_points(src.T[None], index[None])]
    return results + [torch.autograd.grad(y, src, y.detach())[0] for y in results]


def test_same_bits_for_all_threads_and_instruction_sets(isa, threads):
    threads(3)
    results = results_and_gradients("cpu", 20_000)
    threads(1)
    internals.use_isa("baseline")
    assert_close(results, results_and_gradients("cpu", 20_000), rtol=0, atol=0)


def test_same_bits_for_all_schedules(cuda):
    assert_close(*(results_and_gradients(cuda, 3000) for _ in range(2)), rtol=0, atol=0)


def test_waits_for_the_device(count_syncs):
    src, coords = torch.randn(50, 2).cuda().requires_grad_(), torch.randint(0, 5, (50, 3)).cuda()
    assert count_syncs(lambda: dynamic_scatter(src, coords)[0].sum().backward()) == 1
    assert count_syncs(lambda: scatter(src, coords[:, 0], 5).sum().backward()) == 1
    assert count_syncs(lambda: gather(src, coords, check=False).sum().backward()) == 0


def test_bad_input():
    src, index = torch.ones(3, 2), torch.zeros(3, dtype=torch.int64)
    for error, message, call in [
        (TypeError, "index must have dtype", lambda: gather(src, src)),
        (ValueError, "src must have shape", lambda: gather(src[0, 0], index)),
        (TypeError, "src must have dtype", lambda: scatter(index, index, 1)),
        (ValueError, "index must have 3 rows", lambda: scatter(src, index[:2], 1)),
        (ValueError, "size must be", lambda: scatter(src, index, 2**31)),
        (ValueError, "reduce must be", lambda: scatter(src, index, 1, "prod")),
        (ValueError, "out must have shape", lambda: scatter(src, index, 1, out=src)),
        (ValueError, "expanded", lambda: scatter(src, index, 3, out=src[:1].expand(3, 2))),
        (ValueError, "coords must have 3 rows", lambda: dynamic_scatter(src, index[None])),
        (ValueError, "must have 1 rows", lambda: gather_points(src[None], index[:, None])),
        (IndexError, "at least 0", lambda: gather_points(src[None], index[None] - 1)),
        (ValueError, "at most", lambda: gather(src, index[:1].expand(2**31))),
        (ValueError, "reduce must be", lambda: voxelops.nn.DynamicScatter("median")),
    ]:
        with pytest.raises(error, match=message):
            call()

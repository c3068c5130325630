"""Neighbour searches against brute force, and what is built on them."""

import numpy as np
import pytest
import torch

import voxelops as vx
from tests.support import point_references as brute

KINDS = list(brute.clouds(np.random.default_rng(0), 2))


def on(device, *arrays):
    return [torch.tensor(array).to(device) for array in arrays]


def check_searches(device, points, queries, k, p=2):
    scores, tensors = brute.distances(points, queries, p), on(device, points, queries)
    want, rows = brute.best(scores, k)
    found = vx.knn(*tensors, k, p=p)
    np.testing.assert_array_equal(found[1].cpu(), rows)
    np.testing.assert_array_equal(found[0].cpu(), np.sqrt(want) if p == 2 else want)
    near = scores < 1
    np.testing.assert_array_equal(vx.ball_query(*tensors, 1, k, p=p).cpu(), brute.first(near, k))
    nearest = vx.ball_query(*tensors, 1, k, p=p, order="nearest")
    np.testing.assert_array_equal(nearest.cpu(), np.where(want < 1, rows, -1))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "k"), [(1200, 3, 16), (90, 2, 70), (150, 6, 5), (70, 6, 1)])
def test_awkward_clouds(device, kind, n, d, k):
    points = brute.clouds(np.random.default_rng(n), n, d)[kind]
    check_searches(device, points, np.concatenate([points[:8], points[8:14] + 0.25]), k)


@pytest.mark.parametrize("k", [1, 3, 7, 16, 20, 33, 65, 128, 129])
def test_every_instruction_set_and_list_length(isa, k):
    for points in brute.clouds(np.random.default_rng(k), 500).values():
        check_searches("cpu", points, points[::9], k)


@pytest.mark.parametrize("k", [1, 5, 31, 32, 33, 64, 100])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_lists_around_a_warps_width(device, k, dtype):
    """CUDA merges many candidates at once, and inserts few one by one. A lattice has ties."""
    points = np.random.default_rng(k).integers(0, 12, (600, 3)).astype(dtype) / 4
    check_searches(device, points, points[:12] + dtype(0.125), k)


@pytest.mark.parametrize("p", [1, 2, np.inf])
@pytest.mark.parametrize(
    ("d", "dtype"), [(1, np.float32), (3, np.float64), (4, np.float32), (5, np.float64)]
)
def test_norms(device, p, d, dtype):
    for kind in ("lattice", "not finite"):
        points = brute.clouds(np.random.default_rng(1), 200, d)[kind].astype(dtype)
        check_searches(device, points, points[:8], 4, p)


def test_queries_that_are_the_points_or_many():
    points = torch.tensor(brute.clouds(np.random.default_rng(2), 70_000)["not finite"])
    picks = np.arange(0, 70_000, 1999)
    want = brute.best(brute.distances(points.numpy(), points.numpy()[picks]), 3)[1]
    for queries in (points, points.clone()):
        np.testing.assert_array_equal(vx.knn(points, queries, 3)[1][picks], want)


@pytest.mark.parametrize("inclusive", [False, True])
@pytest.mark.parametrize("center", [False, True])
def test_shells(device, inclusive, center):
    points = brute.clouds(np.random.default_rng(3), 150)["lattice"]
    squares = brute.distances(points, points[:6])
    wanted = (squares >= 1) & (squares <= 4 if inclusive else squares < 4) | (
        center & (squares == 0)
    )
    options = {"min_radius": 1, "inclusive": inclusive, "include_center": center}
    rows = vx.ball_query(*on(device, points, points[:6]), 2, 40, **options)
    np.testing.assert_array_equal(rows.cpu(), brute.first(wanted, 40))


@pytest.mark.parametrize("d", [3, 5])
def test_batches(device, d):
    rng = np.random.default_rng(4)
    points, queries = rng.random((1200, d), np.float32), rng.random((18, d), np.float32)
    offsets, asked = np.array([0, 1100, 1100, 1103, 1150, 1200]), np.array([0, 5, 7, 10, 10, 18])
    a, b, c, e = on(device, points, queries, offsets, asked)
    rows = vx.knn(a, b, 4, offsets=c, query_offsets=e)[1].cpu()
    for begin, end, first, last in zip(offsets, offsets[1:], asked, asked[1:], strict=False):
        want = brute.best(brute.distances(points[begin:end], queries[first:last]), 4)[1]
        np.testing.assert_array_equal(rows[first:last], np.where(want < 0, -1, want + begin))
    rows = vx.knn(a.view(2, 3, -1, d), b.view(2, 3, -1, d), 4)[1].cpu().flatten(0, 1)
    for got, cloud, own in zip(rows, np.split(points, 6), np.split(queries, 6), strict=True):
        np.testing.assert_array_equal(got, brute.best(brute.distances(cloud, own), 4)[1])


@pytest.mark.parametrize(
    ("b", "n", "m", "k"), [(0, 3, 3, 2), (2, 0, 3, 2), (2, 3, 0, 2), (2, 3, 3, 0)]
)
def test_empty(device, b, n, m, k):
    points, queries = torch.rand(b, n, 3, device=device), torch.rand(b, m, 3, device=device)
    distances, rows = vx.knn(points, queries, k)
    assert distances.tolist() == torch.full((b, m, k), torch.inf).tolist()
    assert rows.tolist() == torch.full((b, m, k), -1).tolist()
    assert vx.interpolate(points, points, queries, k).tolist() == torch.zeros(b, m, 3).tolist()


def test_bad_offsets_raise():
    points, offsets = torch.rand(50, 3), torch.tensor([0, 2**40, -7, 50])
    with pytest.raises(ValueError, match="offsets must rise from 0 to the number of rows, 50"):
        vx.knn(points, points, 1, offsets=offsets, query_offsets=offsets)


def test_no_wait_for_the_device(count_syncs):
    points, offsets = torch.rand(40, 3).cuda().requires_grad_(), torch.tensor([0, 15, 40]).cuda()

    def call():
        ragged = {"offsets": offsets, "query_offsets": offsets}
        vx.farthest_points(points, [2, 3], offsets=offsets)
        vx.ball_query(points, points, 0.3, 2, **ragged)
        vx.interpolate(points, points, points + 0.1, **ragged).sum().backward()

    assert count_syncs(call) == 0


@pytest.mark.parametrize("options", [{}, {"squared": True}, {"p": 1}, {"p": np.inf}])
def test_gradients_of_distances(options):
    inputs = [torch.rand(2, n, 3, dtype=torch.float64, requires_grad=True) for n in (3, 2)]

    def call(points, queries):
        return vx.knn(points, queries, 4, **options)[0].nan_to_num(posinf=0)

    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs)


def test_chamfer_distance(device):
    a, b = (torch.rand(2, n, 2, device=device, requires_grad=True) for n in (9, 14))
    every = (a[:, :, None] - b[:, None]).norm(dim=3)
    results = []
    for there, back in (vx.chamfer_distance(a, b), (every.amin(2), every.amin(1))):
        results.append([there, back, *torch.autograd.grad(there.sum() + back.mean(), (a, b))])
    torch.testing.assert_close(*results)
    assert not torch.autograd.grad(sum(vx.chamfer_distance(a, a)).sum(), a)[0].any()


def test_interpolate(device):
    inputs = [torch.rand(2, *shape, device=device) for shape in ((12, 37), (12, 3), (7, 3))]
    features, points, queries = (tensor.requires_grad_() for tensor in inputs)
    distances, rows = (queries[:, :, None] - points[:, None]).norm(dim=3).topk(3, largest=False)
    weights = 1 / (distances + 1e-8)
    weights = weights.new_zeros(2, 7, 12).scatter(2, rows, weights / weights.sum(2, keepdim=True))
    grad = torch.randn(2, 7, 37, device=device)
    results = [
        [out, *torch.autograd.grad(out, inputs, grad)]
        for out in (vx.interpolate(*inputs), weights @ features)
    ]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(vx.interpolate(features, points, points), features)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_group_points(device, dtype):
    features = torch.randint(9, (2, 6, 3), device=device).to(dtype)
    indices = torch.randint(-1, 6, (2, 5, 4), device=device)
    padded = torch.cat([features, features.new_full((2, 1, 3), 7)], 1)
    want = torch.stack([cloud[own] for cloud, own in zip(padded, indices, strict=True)])
    assert torch.equal(vx.group_points(features, indices, 7), want)
    assert torch.equal(vx.group_points(features[1], indices[1], 7), want[1])
    beyond = indices.where(indices >= 0, 6)
    assert torch.equal(vx.group_points(features, beyond, 7, check=False), want)
    with pytest.raises(IndexError, match="below 6, got 6"):
        vx.group_points(features, beyond)


def test_gradients_of_weighted_groups():
    indices = torch.randint(-1, 4, (2, 3, 2))
    inputs = [torch.rand(2, n, 2, dtype=torch.float64, requires_grad=True) for n in (4, 3)]

    def call(features, weights):
        return vx.group_points(features, indices, weights=weights)

    want = (vx.group_points(inputs[0], indices) * inputs[1][..., None]).sum(2)
    torch.testing.assert_close(call(*inputs), want)
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs, check_fwd_over_rev=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"queries": torch.rand(4, 2)}, "queries must have 3 columns like points, got 2"),
        ({"queries": torch.rand(1, 4, 3)}, "queries must have the leading dimensions of points"),
        ({"offsets": torch.tensor([0, 5])}, "offsets and query_offsets must go together"),
        ({"radius": float("nan")}, "radius must be at least 0, got nan"),
        ({"order": "random"}, "order must be 'index' or 'nearest'"),
        ({"p": 3}, "p must be 1, 2 or inf, got 3"),
    ],
)
def test_bad_input(options, message):
    arguments = {"points": torch.rand(5, 3), "queries": torch.rand(4, 3), "radius": 1, "k": 2}
    with pytest.raises(ValueError, match=message):
        vx.ball_query(**arguments | options)


@pytest.mark.parametrize("k", [1, 3, 8, 13])
def test_interpolation_has_the_same_bits_on_both_devices(cuda, k):
    inputs = torch.randn(40, 5), torch.rand(40, 3), torch.rand(30, 3)
    there = vx.interpolate(*(tensor.to(cuda) for tensor in inputs), k)
    assert torch.equal(there.cpu(), vx.interpolate(*inputs, k))

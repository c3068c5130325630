"""Pooling into boxes and grids, against loops."""

import numpy as np
import pytest
import torch

import voxelops as vx
from tests.support import long_sums
from tests.support import point_references as brute


def scene(seed, n=1300, r=9):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-4, 4, (n, 4)).astype(np.float32)
    points[::50, 1] = np.nan
    parts = rng.uniform(-3, 3, (r, 3)), rng.uniform(1, 5, (r, 3)), rng.uniform(-9, 9, (r, 1))
    boxes = np.concatenate(parts, 1).astype(np.float32)
    boxes[0, 0], boxes[1, 6] = 1000, np.nan
    return points, boxes


def on(device, *arrays):
    return [torch.tensor(array).to(device) for array in arrays]


@pytest.mark.parametrize(("count", "margin"), [(5, 0), (70, 0.3)])
def test_first_points_inside(device, count, margin):
    points, boxes = (np.stack(part) for part in zip(scene(0), scene(1), strict=True))
    rows = vx.roi_point_pool(*on(device, points, boxes), count, margin=margin)
    for got, cloud, own in zip(rows.cpu(), points, boxes, strict=True):
        np.testing.assert_array_equal(got, brute.first(brute.inside(cloud, own, margin), count))


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_faces_and_ragged_batches(device, real):
    points = [[0, 0, 1], [1, 0, 0], [0, -1, 0], [0, 0, -1], [0, 0, 0], [0, 0, 1.001]]
    points, boxes, offsets, box_offsets = on(
        device, real(points), real([[0, 0, 0, 2, 2, 2, 0]] * 2), [0, 4, 6], [0, 1, 2]
    )
    ragged = {"offsets": offsets, "box_offsets": box_offsets}
    assert vx.roi_point_pool(points, boxes, 3, **ragged).tolist() == [[0, 3, -1], [4, -1, -1]]
    cells, rows = vx.roi_cells(points, boxes, (1, 1, 2), **ragged)
    assert (cells.tolist(), rows.tolist()) == ([0, 1, 3], [3, 0, 4])


@pytest.mark.parametrize("reduce", ["max", "min", "mean", "sum"])
@pytest.mark.parametrize(("limit", "margin", "channels"), [(None, 0, 3), (2, 0.2, 259)])
def test_roi_aware_pool(device, reduce, limit, margin, channels):
    points, boxes = scene(2)
    features = torch.randn(len(points), channels, requires_grad=True)
    want = torch.zeros(len(boxes), 2, 3, 4, channels)
    for cell, rows in brute.box_cells(points, boxes, (2, 3, 4), margin).items():
        members = features[rows[:limit]]
        want[cell] = getattr(members, {"max": "amax", "min": "amin"}.get(reduce, reduce))(0)
    points, boxes = on(device, points, boxes)
    options = {"max_points": limit, "margin": margin}
    got = vx.roi_aware_pool(points, features.to(device), boxes, (2, 3, 4), reduce, **options).cpu()
    grad = torch.randn_like(want)
    torch.testing.assert_close(*([x, *torch.autograd.grad(x, features, grad)] for x in (got, want)))


@pytest.mark.parametrize("reduce", ["max", "mean"])
def test_memory_follows_the_points_and_the_result(reduce):
    points, features = torch.rand(2000, 3), torch.rand(2000, 64, requires_grad=True)
    boxes = torch.tensor([[0.0, 0, 0, 5, 5, 5, 0]]).expand(50, 7)
    with torch.profiler.profile(profile_memory=True) as profile:
        pooled = vx.roi_aware_pool(points, features, boxes, 4, reduce)
        pooled.sum().backward()
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert pooled.nbytes <= largest < 5 * (features.nbytes + pooled.nbytes)


def test_the_first_tied_point_gets_the_gradient_of_a_maximum(device):
    features = torch.tensor([[1.0, 2], [3, 2], [3, torch.nan]], device=device, requires_grad=True)
    points, boxes = torch.ones(3, 3, device=device), torch.ones(2, 7, device=device)
    vx.roi_aware_pool(points, features, boxes, 1).sum().backward()
    assert features.grad.tolist() == [[0, 0], [2, 0], [0, 2]]


@pytest.mark.parametrize("spare", [50, 0, -1])
def test_boxes_past_the_capacity_are_nan(device, spare):
    points, boxes = scene(4, 300, 70)
    counts = brute.inside(points, boxes).sum(1)
    points, boxes = on(device, points, boxes)
    want = vx.roi_aware_pool(points, points, boxes, 2)
    if spare < 0:
        want[np.flatnonzero(counts)[-1]] = torch.nan
    got = vx.roi_aware_pool(points, points, boxes, 2, capacity=counts.sum() + spare)
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("n", "r"), [(0, 2), (5, 0)])
def test_no_points_or_no_boxes(device, n, r):
    points, boxes = torch.rand(n, 3, device=device), torch.ones(r, 7, device=device)
    assert (
        vx.roi_aware_pool(points, points, boxes, 2).tolist() == torch.zeros(r, 2, 2, 2, 3).tolist()
    )
    assert vx.roi_point_pool(points, boxes, 2).tolist() == [[-1, -1]] * r


@pytest.mark.parametrize(("shape", "channels"), [((3, 7), 55), ((1,), 259), ((2, 2, 5), 1)])
@pytest.mark.parametrize("with_depth", [False, True])
def test_bev_pool(device, shape, channels, with_depth):
    extents = torch.tensor([2, *shape])
    coords = (torch.rand(90, 4, len(extents)) * (extents + 0.4) - 0.2).floor().long()
    features, depth = (torch.randn(90, n, dtype=torch.float64) for n in (channels, 4))
    leaves = [features.requires_grad_(), depth.requires_grad_()][: 1 + with_depth]
    terms = depth[..., None] * features[:, None] if with_depth else features
    coords = coords if with_depth else coords[:, 0]
    kept = ((coords >= 0) & (coords < extents)).all(-1)
    want = features.new_zeros(2, *shape, channels).index_put(
        tuple(coords[kept].T), terms[kept], True
    )
    options = {"depth": depth.to(device)} if with_depth else {}
    got = vx.bev_pool(features.to(device), coords.to(device), shape, 2, **options).cpu()
    grad = torch.randn_like(got)
    results = ([x, *torch.autograd.grad(x, leaves, grad)] for x in (got, want.movedim(-1, 1)))
    torch.testing.assert_close(*results)


def test_bev_pool_has_higher_derivatives():
    coords = torch.randint(-1, 2, (4, 3, 3))
    inputs = [torch.rand(4, n, dtype=torch.float64, requires_grad=True) for n in (2, 3)]

    def call(features, depth):
        return vx.bev_pool(features, coords, (2, 3), 2, depth=depth)

    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs)


def test_bev_pool_sums_halves_in_float32_without_the_product(memory_cap):
    features, depth = torch.ones(3000, 512).half(), torch.ones(3000, 8).half()
    coords = torch.zeros(3000, 8, 2, dtype=torch.int32)
    with memory_cap(30 << 20):
        assert vx.bev_pool(features, coords, (1,), 1, depth=depth).unique().tolist() == [24_000]


def test_a_crowded_cell_is_summed_accurately(device):
    features = long_sums.values(long_sums.COUNT // 4, 1)
    coords = torch.zeros(len(features), 2, dtype=torch.int32, device=device)
    total = vx.bev_pool(features.to(device), coords, (1,), 1)
    long_sums.assert_accurate(total.view(1), features.double().sum(0))


def test_waits(count_syncs):
    points, boxes = on("cuda", *scene(3, 50, 3))
    assert count_syncs(lambda: vx.roi_point_pool(points, boxes, 4)) == 0
    assert count_syncs(lambda: vx.bev_pool(points, points[:, :2].int(), (3,), 2)) == 0
    assert count_syncs(lambda: vx.roi_aware_pool(points, points, boxes, 2)) == 1
    assert count_syncs(lambda: vx.roi_aware_pool(points, points, boxes, 2, capacity=99)) == 0


def test_bad_input():
    points, boxes = torch.rand(5, 3), torch.ones(2, 7)
    with pytest.raises(ValueError, match="points must have 3 or more columns, got 2"):
        vx.roi_point_pool(points[:, :2], boxes, 1)
    with pytest.raises(ValueError, match=r"features must have a row for each of \[5\] points"):
        vx.roi_aware_pool(points, points[1:], boxes, 2)
    with pytest.raises(ValueError, match="size must be from 1"):
        vx.roi_aware_pool(points, points, boxes, (2, 0, 2))
    with pytest.raises(ValueError, match=r"coords must have shape \[5, 2\], got \[5, 3\]"):
        vx.bev_pool(points, points.int(), (4,), 1)

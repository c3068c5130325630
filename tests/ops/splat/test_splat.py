"""points_to_volumes against a loop over points, and against the adjoint of grid_sample."""

import itertools
import math

import pytest
import torch
from torch.nn.functional import grid_sample
from torch.testing import assert_close

from tests.support import internals
from voxelops import points_to_volumes

MODES = ["trilinear", "nearest"]


def cloud(device, batch, n, channels, dtype=torch.float64):
    generator = torch.Generator().manual_seed(1)
    points = torch.rand(batch, n, 3, dtype=torch.float64, generator=generator) * 2.6 - 1.3
    features = torch.randn(batch, n, channels, dtype=torch.float64, generator=generator)
    return points.to(device, dtype), features.to(device, dtype)


def shares(coordinate, cells, mode, align_corners):
    position = (coordinate + 1) / 2 * (cells - align_corners) - 0.5 * (not align_corners)
    if mode == "nearest":
        pairs = [(int(math.copysign(math.floor(abs(position) + 0.5), position)), 1)]
    else:
        low = math.floor(position)
        pairs = [(low, 1 - (position - low)), (low + 1, position - low)]
    return [(cell, share) for cell, share in pairs if 0 <= cell < cells]


def looped(points, features, shape, mode, align_corners, mask, grid_sizes):
    values = torch.nn.functional.pad(features.cpu(), (0, 1), value=1)
    sums = values.new_zeros(len(points), values.shape[2], *shape)
    for b, i in mask.nonzero().tolist():
        axes = zip(points[b, i].tolist()[::-1], grid_sizes[b].tolist(), strict=True)
        for corner in itertools.product(*(shares(*axis, mode, align_corners) for axis in axes)):
            (z, y, x), weights = zip(*corner, strict=True)
            sums[b, :, z, y, x] += math.prod(weights) * values[b, i]
    return sums[:, :-1].to(points.device), sums[:, -1:].to(points.device)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("align_corners", [True, False])
def test_masks_grid_sizes_and_normalizing(device, mode, align_corners):
    points, features = cloud(device, 4, 60, 5)
    options = {
        "mode": mode,
        "align_corners": align_corners,
        "mask": torch.randint(0, 3, (60, 4), device=device).T * 0.5,
        "grid_sizes": torch.tensor([[4, 5, 6], [2, 3, 4], [1, 5, 1], [0, 2, 2]], device=device),
    }
    sums, weights = looped(points, features, (4, 5, 6), **options)
    raw = points_to_volumes(points, features, (4, 5, 6), normalize=False, **options)
    assert_close(raw, (sums, weights))
    divided = points_to_volumes(points, features, (4, 5, 6), min_weight=0.3, **options)
    assert_close(divided, (sums / weights.clamp(min=1 if mode == "nearest" else 0.3), weights))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(5, 6, 7), (7, 60, 70), (3, 150, 200), (1, 1, 9)])
def test_is_the_adjoint_of_grid_sample(device, mode, shape):
    points, features = cloud(device, 3, 700, 3)
    volume = torch.randn(3, 3, *shape, dtype=torch.float64, device=device, requires_grad=True)
    sampling = "bilinear" if mode == "trilinear" else mode
    samples = grid_sample(volume, points[:, None, None], sampling, align_corners=False)
    samples[:, :, 0, 0].backward(features.mT)
    options = {"mode": mode, "align_corners": False, "normalize": False}
    assert_close(points_to_volumes(points, features, shape, **options)[0], volume.grad)


def test_floors_at_the_low_edge(device):
    point = torch.tensor([[[-1.25, 0, 0]]], device=device)
    _, densities = points_to_volumes(point, point, (3, 3, 3))
    assert densities[0, 0, 1, 1].tolist() == [0.75, 0, 0]
    assert densities.sum() == 0.75


def test_nearest_rounds_halves_away_from_zero(device):
    points = torch.zeros(1, 5, 3, device=device)
    points[0, :, 0] = torch.tensor([-1.5, -1.25, -0.5, 0.5, 1.5])
    _, densities = points_to_volumes(points, points, (1, 1, 3), mode="nearest")
    assert densities.flatten().tolist() == [1, 1, 1]


@pytest.mark.parametrize("mode", MODES)
def test_skips_wild_and_masked_points(device, mode):
    points, features = cloud(device, 1, 20, 2, torch.float32)
    for i, value in enumerate([math.nan, math.inf, -math.inf, 3e38, -1e20]):
        points[0, i, i % 3] = value
    features[0, :6] = math.nan
    mask = torch.arange(20, device=device)[None] != 5
    inputs = points.requires_grad_(), features.requires_grad_()
    results = points_to_volumes(*inputs, (3, 4, 5), mode=mode, mask=mask)
    assert_close(results, points_to_volumes(points[:, 6:], features[:, 6:], (3, 4, 5), mode=mode))
    for grad in torch.autograd.grad(sum(result.sum() for result in results), inputs):
        assert grad.isfinite().all()
        assert not grad[:, :6].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_narrow_types_accumulate_in_float32(device, dtype):
    points, features = cloud(device, 1, 9000, 2, dtype)
    results = points_to_volumes(points, features, (2, 2, 2))
    expected = points_to_volumes(points.double(), features.double(), (2, 2, 2))
    tolerance = max(torch.finfo(dtype).eps, 1e-4)
    assert_close(results, [e.to(dtype) for e in expected], rtol=tolerance, atol=1e-5)


def test_adds_into_out(device):
    points, features = cloud(device, 2, 40, 3)
    out = points_to_volumes(points[:, :25], features[:, :25], (3, 3, 4), normalize=False)
    results = points_to_volumes(points[:, 25:], features[:, 25:], (3, 3, 4), out=out)
    assert_close(results, points_to_volumes(points, features, (3, 3, 4)))
    assert_close(out, points_to_volumes(points, features, (3, 3, 4), normalize=False))
    results = points_to_volumes(points, features, (3, 3, 4), normalize=False, out=out)
    assert all(result is given for result, given in zip(results, out, strict=True))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("align_corners", [True, False])
def test_gradients(device, mode, normalize, align_corners):
    starts = [torch.rand(2, c, 2, 3, 4, dtype=torch.float64, device=device) for c in (2, 1)]
    inputs = [tensor.requires_grad_() for tensor in (*cloud(device, 2, 9, 2), *starts)]
    options = {"mode": mode, "normalize": normalize, "align_corners": align_corners}
    options["grid_sizes"] = torch.tensor([[2, 3, 4], [2, 2, 3]], device=device).int()

    def splat(points, features, *starts):
        out = tuple(start.clone() for start in starts) or None
        return points_to_volumes(points, features, (2, 3, 4), min_weight=0.1, out=out, **options)

    assert torch.autograd.gradcheck(splat, inputs[:2], fast_mode=True)
    assert torch.autograd.gradcheck(splat, inputs, fast_mode=True)


@pytest.mark.parametrize("sizes", [(0, 4, 2, 3), (2, 0, 2, 3), (2, 4, 0, 3), (2, 4, 2, 0)])
def test_empty_input(device, sizes):
    batch, n, channels, depth = sizes
    points, features = (t.requires_grad_() for t in cloud(device, batch, n, channels))
    volumes, densities = points_to_volumes(points, features, (depth, 2, 2), min_weight=0)
    assert (volumes.shape, densities.shape[1]) == ((batch, channels, depth, 2, 2), 1)
    assert not volumes.any()
    (volumes.sum() + densities.sum()).backward()
    assert points.grad.isfinite().all()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("batch", "shape"), [(1, (9, 5, 5)), (5, (6, 90, 100))])
def test_same_bits_for_all_threads_and_instruction_sets(isa, threads, mode, batch, shape):
    inputs = *cloud("cpu", batch, 20_000, 4, torch.float32), shape
    threads(4)
    results = points_to_volumes(*inputs, mode=mode)
    threads(1)
    internals.use_isa("baseline")
    assert_close(results, points_to_volumes(*inputs, mode=mode), rtol=0, atol=0)


def test_same_bits_for_all_schedules_without_a_sync(count_syncs):
    inputs = *cloud("cuda", 2, 3000, 2, torch.float32), (2, 3, 3)
    assert_close(points_to_volumes(*inputs), points_to_volumes(*inputs), rtol=0, atol=0)
    assert count_syncs(lambda: points_to_volumes(*inputs)) == 0


def test_bad_input():
    points, features = cloud("cpu", 1, 4, 2)
    out = features.new_zeros(1, 2, 2, 2, 2), features.new_zeros(1, 1, 2, 2, 2)
    for error, message, changes in [
        (ValueError, "points must have shape", {"points": features}),
        (ValueError, "features must have shape", {"features": features[:, :3]}),
        (ValueError, "shape must be", {"shape": (2, 2)}),
        (ValueError, "at most", {"shape": (2**20,) * 3, "out": None}),
        (ValueError, "mode must be", {"mode": "cubic"}),
        (ValueError, "mask must have shape", {"mask": torch.ones(4)}),
        (ValueError, "grid_sizes must be", {"grid_sizes": torch.tensor([[2, 2**32 + 1, 2]])}),
        (ValueError, "min_weight", {"min_weight": math.nan}),
        (TypeError, "pair", {"out": out[0]}),
        (ValueError, r"out\[1\] must have shape", {"out": (out[0], out[0])}),
    ]:
        arguments = {"points": points, "features": features, "shape": (2, 2, 2), "out": out}
        with pytest.raises(error, match=message):
            points_to_volumes(**arguments | changes)
    assert not any(part.any() for part in out)

"""Farthest point sampling against brute force."""

import numpy as np
import pytest
import torch

import voxelops as vx
from tests.support import point_references as brute

KINDS = list(brute.clouds(np.random.default_rng(0), 2))


def expected(points, count, **options):
    usable = np.isfinite(points).all(1)
    return brute.farthest(brute.distances(points, points), count, usable, **options)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n", "d", "count"), [(700, 3, 90), (70, 2, 75), (45, 5, 20)])
def test_awkward_clouds(device, kind, n, d, count):
    points = brute.clouds(np.random.default_rng(n), n, d)[kind]
    rows, gaps = vx.farthest_points(torch.tensor(points).to(device), count, return_distances=True)
    want, squares = expected(points, count)
    np.testing.assert_array_equal(rows.cpu(), want)
    np.testing.assert_array_equal(gaps.cpu(), np.sqrt(squares))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_instruction_set_to_the_last_point(isa, dtype):
    for points in brute.clouds(np.random.default_rng(1), 600).values():
        points = points.astype(dtype)
        np.testing.assert_array_equal(vx.farthest_points(points, 601), expected(points, 601)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(200, 3), (2100, 3), (700, 4)])
def test_ties_between_warps(device, dtype, n, d):
    points = np.random.default_rng(n).integers(0, 6, (n, d)).astype(dtype)
    rows = vx.farthest_points(torch.tensor(points).to(device), 25)
    np.testing.assert_array_equal(rows.cpu(), expected(points, 25)[0])


def test_buckets_of_several_warps_widths(device):
    points = torch.randn(20_000, 3, dtype=torch.float64)
    gaps, want = torch.full((len(points),), torch.inf), [0]
    while len(want) < 12:
        gaps = gaps.minimum((points - points[want[-1]]).square().sum(1))
        want.append(int(gaps.argmax()))
    assert vx.farthest_points(points.to(device), 12).tolist() == want


@pytest.mark.parametrize(
    ("points", "want"),
    [
        ([[0, 0, 0], [0, 0, 0], [3, 0, 0], [3, 0, 0], [1, 0, 0]], [0, 2, 4, 1, 3]),
        ([[1, 1, 1], [2, 1, 1]], [0, 1, -1, -1]),
        ([[5, 0, 0], [4, 0, 0], [0.001, 0, 0]], [0, 2]),
        ([], [-1, -1]),
    ],
)
def test_known_cases(device, points, want):
    points = torch.tensor(points, dtype=torch.float32, device=device).view(-1, 3)
    assert vx.farthest_points(points, len(want)).tolist() == want


@pytest.mark.parametrize("d", [3, 4])
def test_starts_and_ranks_in_a_dense_batch(device, d):
    rng = np.random.default_rng(2)
    points = rng.integers(0, 3, (3, 100, d)).astype(np.float32)
    ranks, starts = rng.integers(-9, 9, (3, 100)).astype(np.int32), np.array([5, 100, 99])
    tensors = [torch.tensor(array).to(device) for array in (points, starts, ranks)]
    rows = vx.farthest_points(tensors[0].half(), 30, start=tensors[1], ranks=tensors[2])
    for got, cloud, start, own in zip(rows.cpu(), points, starts, ranks, strict=True):
        np.testing.assert_array_equal(got, expected(cloud, 30, start=start, ranks=own)[0])


@pytest.mark.parametrize("count", [6, [9, 2, 0, 7], torch.tensor([1, 0, 3, 4])])
@pytest.mark.parametrize("d", [3, 4])
def test_ragged(device, count, d):
    points, offsets = np.random.default_rng(3).random((120, d), np.float32), [0, 75, 75, 115, 120]
    rows = vx.farthest_points(
        torch.tensor(points).to(device), count, offsets=torch.tensor(offsets).to(device), start=1
    )
    want = []
    for begin, end, own in zip(offsets, offsets[1:], np.broadcast_to(count, 4), strict=False):
        part = expected(points[begin:end], own, start=1)[0]
        want += np.where(part < 0, -1, part + begin).tolist()
    assert rows.tolist() == want


def test_a_matrix_is_read_by_rows_as_it_is(device):
    matrix = np.random.default_rng(4).integers(-2, 30, (2, 40, 40)).astype(np.float32)
    matrix[:, ::3, ::4] = np.nan
    rows, gaps = vx.farthest_points(
        torch.tensor(matrix).to(device), 41, precomputed=True, return_distances=True
    )
    for at in range(2):
        np.testing.assert_array_equal(
            (rows[at].cpu(), gaps[at].cpu()), brute.farthest(matrix[at], 41)
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": -1}, "count must be from 0"),
        ({"count": [1, 2, 3], "offsets": torch.tensor([0, 2, 5])}, "count must be an integer or 2"),
        ({"offsets": torch.tensor([0, 6, 5])}, "offsets must rise from 0"),
        ({"precomputed": True}, "square matrices, got 5 rows of 3"),
        ({"start": torch.tensor([0, 1])}, "start must have 1 rows"),
        ({"ranks": torch.zeros(4, dtype=torch.int32)}, r"ranks must have shape \[5\], got \[4\]"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        vx.farthest_points(torch.rand(5, 3), **{"count": 2} | options)

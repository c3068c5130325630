"""Sampling, neighbours and pooling by brute force, in NumPy."""

import numpy as np


def clouds(rng, n, d=3):
    """Named float32 clouds on which spatial indices go wrong."""
    even = rng.uniform(-1, 1, (n, d))
    outlier, spoiled = even.copy(), even.copy()
    outlier[:: n // 2 + 1] *= 1e18
    spoiled[::7, 0], spoiled[3::11, -1] = np.nan, np.inf
    kinds = {
        "uneven": even * np.exp(rng.uniform(-6, 2, (n, 1))),
        "lattice": rng.integers(0, 4, (n, d)),
        "one spot": np.full((n, d), 0.3),
        "flat": even * (np.arange(d) > 0),
        "outlier": outlier,
        "not finite": spoiled,
        "doubling": even * 2.0 ** (np.arange(n) % 120 - 60)[:, None],
    }
    return {name: cloud.astype(np.float32) for name, cloud in kinds.items()}


def distances(points, queries, p=2):
    """[M, N], in the points' precision and added in the order of the axes. Squared for p = 2."""
    total = np.zeros((len(queries), len(points)), points.dtype)
    with np.errstate(all="ignore"):
        for axis in range(points.shape[1]):
            size = np.abs(points[None, :, axis] - queries[:, None, axis])
            total = np.maximum(total, size) if p == np.inf else total + size**p
    return np.where(np.isnan(total), np.inf, total)


def best(scores, k):
    """The k least finite scores of each row and their columns, padded with inf and -1."""
    scores = np.pad(scores, ((0, 0), (0, k)), constant_values=np.inf)
    order = np.argsort(scores, 1, kind="stable")[:, :k]
    least = np.take_along_axis(scores, order, 1)
    return least, np.where(np.isinf(least), -1, order)


def first(wanted, k):
    return best(np.where(wanted, 0.0, np.inf), k)[1]


def farthest(matrix, count, usable=None, start=0, ranks=None):
    """The samples and their gaps, from all distances."""
    n = len(matrix)
    left = np.ones(n, bool) if usable is None else usable.copy()
    ranks = np.zeros(n) if ranks is None else ranks
    gaps, rows, widths = np.full(n, np.inf, matrix.dtype), [-1] * count, [0] * count
    for place in range(min(count, left.sum())):
        tied = np.flatnonzero(left & (gaps == gaps[left].max()))
        row = start if place == 0 and start in tied else tied[ranks[tied].argmin()]
        rows[place], widths[place], left[row] = row, gaps[row], False
        gaps = np.fmin(gaps, matrix[row])
    return np.array(rows, np.int64), np.array(widths, matrix.dtype)


def local(points, box):
    """In the box's frame, in float64."""
    x, y, z = (points[:, :3].astype(np.float64) - box[:3]).T
    cos, sin = np.cos(float(box[6])), np.sin(float(box[6]))
    return np.stack([x * cos + y * sin, y * cos - x * sin, z], 1)


def inside(points, boxes, margin=0.0):
    """[R, N]."""
    held = np.zeros((len(boxes), len(points)), bool)
    for row, box in zip(held, boxes, strict=True):
        reach = np.abs(local(points, box)) - box[3:6] / 2
        row[:] = (reach[:, :2] < margin).all(1) & (reach[:, 2] <= 0)
    return held


def box_cells(points, boxes, size, margin=0.0):
    """The rows in each cell that has any, by (box, x, y, z)."""
    cells, size = {}, np.array(size)
    for at, (box, held) in enumerate(zip(boxes, inside(points, boxes, margin), strict=True)):
        places = (local(points, box) / box[3:6] + 0.5) * size
        for row in np.flatnonzero(held):
            cell = np.clip(np.floor(places[row]), 0, size - 1).astype(int)
            cells.setdefault((at, *cell), []).append(row)
    return cells

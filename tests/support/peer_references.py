"""The rules of mmcv's, OpenPCDet's and Pointcept's kernels, as loops in NumPy."""

import itertools

import numpy as np


def lattice(*shape, seed=0, side=6):
    """Points at exact halves, so that ties, duplicates and points on a limit are common."""
    return np.random.default_rng(seed).integers(0, side, (*shape, 3)).astype(np.float32) / 2


def squares(points, queries):
    return ((queries[:, None] - points) ** 2).sum(-1)


def farthest(matrix, count, block):
    """A block of threads: each finds its best point, then the upper half challenges the lower."""
    least, taken = np.full(len(matrix), 1e10), [0]
    while len(taken) < count:
        least = np.minimum(least, matrix[taken[-1]])
        values = np.pad(least, (0, -len(least) % block), constant_values=-1).reshape(-1, block)
        best, rows = values.max(0), values.argmax(0) * block + np.arange(block)
        while len(best) > 1:
            (low, high), (first, second) = np.split(best, 2), np.split(rows, 2)
            best, rows = np.maximum(low, high), np.where(high > low, second, first)
        taken.append(rows[0])
    return np.array(taken[:count], np.int32)


def padded(hits, k, empty):
    hits = list(hits)[:k]
    return hits + hits[:1] * (k - len(hits)) if hits else [empty] + [0] * (k - 1)


def ball(points, queries, radius, k, inner=0, empty=0):
    d = squares(points, queries)
    hits = (d == 0) | ((d >= inner**2) & (d < radius**2))
    return np.array([padded(np.flatnonzero(row), k, empty) for row in hits], np.int32).reshape(
        -1, k
    )


def nearest(points, queries, k, missing=(np.inf, 0)):
    d = np.pad(squares(points, queries), ((0, 0), (0, k)), constant_values=missing[0])
    rows = d.argsort(1, stable=True)[:, :k]
    found = np.where(rows < len(points), rows, missing[1]).astype(np.int32)
    return np.take_along_axis(d, rows, 1), found


def clouds(points, counts, queries, query_counts):
    """Each cloud's first row, points and queries."""
    ends, query_ends = np.cumsum(counts), np.cumsum(query_counts)
    parts = np.split(points, ends[:-1]), np.split(queries, query_ends[:-1])
    return zip(ends - counts, *parts, strict=True)


def voxel_query(points, queries, coords, table, reach, radius, k):
    rows = []
    for query, (cloud, *centre) in zip(queries, coords, strict=True):
        spans = zip(centre, reach, table.shape[1:], strict=True)
        cells = itertools.product(*(range(max(c - r, 0), min(c + r + 1, n)) for c, r, n in spans))
        near = (row for cell in cells if (row := table[(cloud, *cell)]) >= 0)
        rows.append(
            padded((r for r in near if ((points[r] - query) ** 2).sum() <= radius**2), k, -1)
        )
    return np.array(rows, np.int32)


def vector_triples(stack, radius, shape, k, grid=(1, 1, 1), first_only=False):
    """(point, query, cell)."""
    triples, number = [], itertools.count()
    for first, points, queries in clouds(*stack):
        for query in queries:
            at, cells = next(number), []
            for row, offset in enumerate(points - query):
                reach = np.sqrt((offset**2).sum()) if shape == 1 else np.abs(offset).max()
                x, y, z = np.floor((offset + radius) / (np.float32(2 * radius) / np.float32(grid)))
                cell = int(np.clip((x * grid[1] + y) * grid[2] + z, 0, np.prod(grid) - 1))
                if reach <= radius and not (first_only and cell in cells) and len(cells) != k:
                    cells.append(cell)
                    triples.append((first + row, at, cell))
    return np.array(triples, np.int32).reshape(-1, 3)


def soft_nms(boxes, scores, threshold, sigma, least, method, offset):
    left, taken = dict(enumerate(scores)), {}
    while left:
        best = max(left, key=left.get)
        taken[best] = left.pop(best)
        for row in list(left):
            a, b = boxes[best], boxes[row]
            both = np.maximum(
                np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + offset, 0
            ).prod()
            iou = both / ((a[2:] - a[:2] + offset).prod() + (b[2:] - b[:2] + offset).prod() - both)
            if method == "gaussian":
                left[row] *= np.exp(-(iou**2) / sigma)
            elif iou >= threshold:
                left[row] *= 1 - iou if method == "linear" else 0
            if left[row] < least:
                del left[row]
    return list(taken), list(taken.values())


def focal(p, gamma):
    """The loss of giving the right answer the probability p, and its slope by the logit."""
    return -((1 - p) ** gamma) * np.log(p), (1 - p) ** gamma * (gamma * p * np.log(p) - (1 - p))

"""Awkward pairs of rotated boxes, and their overlap by shapely and by exact clipping."""

import math
from fractions import Fraction

import numpy as np
import shapely

KINDS = ["random", "identical", "flipped", "swapped", "ulp", "touching", "nested", "thin", "tiny"]
KINDS += ["distant"]


def moved(boxes, along, across):
    """The boxes shifted along their own axes."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    result = boxes.copy()
    result[:, 0] += along * cos - across * sin
    result[:, 1] += along * sin + across * cos
    return result


def pairs(kind, count):
    """Two float32 [count, 5] arrays."""
    rng = np.random.default_rng(KINDS.index(kind))
    a = rng.uniform([-40, -40, 0.5, 0.5, -math.pi], [40, 40, 6, 6, math.pi], (count, 5))
    a[::16, 4] = rng.integers(-4, 5, len(a[::16])) * math.pi / 4
    if kind == "thin":
        a[:, 3] = a[:, 2] / 100
    a = a.astype(np.float32).astype(np.float64)
    b = a.copy()
    if kind in ("random", "tiny", "distant"):
        b = rng.uniform([-3, -3, 0.5, 0.5, -math.pi], [3, 3, 6, 6, math.pi], (count, 5))
        b[:, :2] += a[:, :2]
    if kind == "flipped":
        b[:, 4] += math.pi
    elif kind == "swapped":
        b = b[:, [0, 1, 3, 2, 4]] + [0, 0, 0, 0, math.pi / 2]
    elif kind == "ulp":
        b = np.nextafter(a.astype(np.float32), rng.choice(np.float32([-99, 99]), a.shape))
    elif kind == "touching":
        b = moved(a, a[:, 2], a[:, 3] * rng.choice([0, 0.3, 1], count))
    elif kind == "nested":
        b[:, 2:4] *= rng.uniform(0.1, 1, (count, 2))
        b = moved(b, (a[:, 2] - b[:, 2]) / 2, (a[:, 3] - b[:, 3]) / 2 * rng.integers(0, 2, count))
    elif kind == "thin":
        b = moved(a, *(a[:, 2:4] * rng.uniform(-0.6, 0.6, (count, 2))).T)
        b[:, 4] += rng.normal(size=count) * 10 ** rng.uniform(-8, 0, count)
        b[::2, 4] += math.pi
    elif kind == "tiny":
        a[:, :4] *= 1e-7
        b[:, :4] *= 1e-7
    elif kind == "distant":
        a[:, :2] += 10_000
        b[:, :2] += 10_000
    return a.astype(np.float32), b.astype(np.float32)


def corners(boxes):
    x, y, w, h, angle = np.moveaxis(np.asarray(boxes, np.float64), -1, 0)[..., None]
    u, v = w * [0.5, -0.5, -0.5, 0.5], h * [0.5, 0.5, -0.5, -0.5]
    cos, sin = np.cos(angle), np.sin(angle)
    return np.stack([x + u * cos - v * sin, y + u * sin + v * cos], -1)


def polygons(boxes):
    return shapely.polygons(corners(boxes))


def shapely_area(a, b):
    return shapely.area(shapely.intersection(polygons(a), polygons(b)))


def exact_area(a, b):
    """Clips one box's corners against the other's edges in rational numbers."""
    shape, window = ([(Fraction(x), Fraction(y)) for x, y in corners(box)] for box in (a, b))
    for (x0, y0), (x1, y1) in zip(window, window[1:] + window[:1], strict=True):
        sides = [(x1 - x0) * (y - y0) - (y1 - y0) * (x - x0) for x, y in shape]
        clipped = []
        for i, (point, side) in enumerate(zip(shape, sides, strict=True)):
            if (side >= 0) != (sides[i - 1] >= 0):
                t = side / (side - sides[i - 1])
                clipped.append(
                    tuple(p + t * (q - p) for p, q in zip(point, shape[i - 1], strict=True))
                )
            if side >= 0:
                clipped.append(point)
        shape = clipped
    edges = zip(shape, shape[1:] + shape[:1], strict=True)
    return float(sum(p[0] * q[1] - p[1] * q[0] for p, q in edges) / 2)


def scene(count, columns, seed=0, side=20):
    """Float32 boxes of 4, 5 or 7 columns, scattered over a square."""
    rng = np.random.default_rng(seed)
    low, high = [0, 0, -1, 0.5, 0.5, 0.5, -7], [side, side, 1, 6, 4, 3, 7]
    boxes = rng.uniform(low, high, (count, 7)).astype(np.float32)
    if columns == 4:
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 3:5]])
    return boxes if columns == 7 else boxes[:, [0, 1, 3, 4, 6]]


def greedy(iou, scores, threshold, groups=None):
    iou, alive, keep = np.asarray(iou), np.ones(len(scores), bool), []
    groups = np.zeros(len(scores)) if groups is None else groups
    for i in np.argsort(-scores, kind="stable"):
        if alive[i]:
            keep.append(i)
            alive &= ~((iou[i] > threshold) & (groups == groups[i]))
    return keep

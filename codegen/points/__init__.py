"""Sampling clouds of points, and finding neighbours in them."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import REALS

_SEARCH = (
    "T points[b, n, d], T queries[b, m, d], int64? offsets[bounds], int64? query_offsets[bounds], "
    "int k, int norm"
)


class Points(Family):
    """With offsets, `b` is 1 and results are rows. `norm` is 1, 2, or 0 for the greatest axis."""

    farthest_points = op(
        "Each cloud's samples, from `places[cloud]` on or in equal shares, and their distances.",
        "T points[b, n, d], bool matrix, int64? offsets[bounds], int total, int64? places[ends], "
        "int64? starts[clouds], int32? ranks[b, n]",
        "int64 rows[total], T gaps[total]",
        header="sampling",
        T=REALS,
    )

    knn = op(
        "The nearest points first, then infinity and -1.",
        f"{_SEARCH}, bool squared",
        "T distances[b, m, k], int64 rows[b, m, k]",
        T=REALS,
    )

    ball_query = op(
        "The first or nearest points between the radii, then -1.",
        f"{_SEARCH}, float radius, float min_radius, bool by_index, bool inclusive, bool center",
        "int64 rows[b, m, k]",
        T=REALS,
    )

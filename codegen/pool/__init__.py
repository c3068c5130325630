"""Pooling over a table. Only live neighbours take part, and a row without any gets zeros."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import FLOATS
from codegen.pool.kernels import KERNELS

_INPUTS = "T features[n, c], int32 table[m, k]"


class Pool(Family):
    kernels = KERNELS

    pool_max = op(
        """Each row's greatest neighbour, or with `from_zero` at least zero. NaN propagates.

        The gradient goes to the first maximum, or with `all_ties` whole to each of them.
        """,
        f"{_INPUTS}, bool from_zero, bool all_ties",
        "T out[m, c]",
        T=FLOATS,
    )

    pool_max_gradient = op(
        "It pools again instead of taking the maxima, so an in-place activation may follow those.",
        f"{_INPUTS}, bool from_zero, bool all_ties, T grad[m, c]",
        "T out[n, c]",
        T=FLOATS,
    )

    sum_pool = op(
        "The sum of each row's neighbours, or their mean.",
        f"{_INPUTS}, bool average",
        "T out[m, c]",
        T=FLOATS,
    )

"""Where points fall in boxes and grids, and the pooling of their features there."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import FLOATS, INTEGERS, REALS, Choice

_REGIONS = (
    "T points[b, n, d], T boxes[b, r, 7], int64? offsets[bounds], int64? box_offsets[bounds], "
    "float margin"
)
_PAIRS = "int64 rows[pairs], int64 cells[pairs]"
_REDUCE = Choice(("sum", "mean", "max", "min"))


class Roi(Family):
    roi_points = op(
        "The first points inside each box, then -1.",
        f"{_REGIONS}, int k",
        "int64 rows[b, r, k]",
        T=REALS,
    )

    roi_cells = op(
        "Each point in each box, sorted by cell and row, or -1 past a cell's first `limit`.",
        f"{_REGIONS}, ints size[3], int limit, int? capacity",
        "int64 cells[pairs], int64 rows[pairs], bool lost[b, r]",
        syncs="capacity is None",
        known={"pairs": "capacity"},
        T=REALS,
    )

    pool_cells = op(
        """Reduces `src[rows[i]]` into row `cells[i]`. A pair that is out of range is skipped.

        An empty cell is 0. With `track`, `winners` has the first row with each extreme, or -1.
        """,
        f"T src[n, c], {_PAIRS}, int size, Reduce reduce, bool track",
        "T out[size, c], int32 winners[size if track else 0, c if track else 0]",
        header="pool",
        T=FLOATS,
        Reduce=_REDUCE,
    )

    pool_cells_gradient = op(
        "The gradient of `pool_cells` on distinct pairs. Only maxima and minima need `src`.",
        f"T grad[size, c], {_PAIRS}, T? src[n, c], int inputs, Reduce reduce",
        "T out[inputs, c]",
        header="pool",
        T=FLOATS,
        Reduce=_REDUCE,
    )

    grid_cells = op(
        "Each row's place in a dense [batches, *shape], or -1 outside it.",
        "I coords[n, d + 1], int batches, ints shape[d]",
        "int32 cells[n]",
        I=INTEGERS,
    )

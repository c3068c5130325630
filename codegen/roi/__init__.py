"""Where points fall in boxes and grids. The `scatter` family then pools their features."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import INTEGERS, REALS

_REGIONS = (
    "T points[b, n, d], T boxes[b, r, 7], int64? offsets[bounds], int64? box_offsets[bounds], "
    "float margin"
)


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

    grid_cells = op(
        "Each row's place in a dense [batches, *shape], or -1 outside it.",
        "I coords[n, d + 1], int batches, ints shape[d]",
        "int32 cells[n]",
        I=INTEGERS,
    )

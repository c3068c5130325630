"""The peers' layouts, and PV-RCNN's ops on stacked clouds. Only the drop-ins call them."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import INTEGERS, ITEMS, REALS


class Stacked(Family):
    """Limits are inclusive, and a row outside its tensor counts as none."""

    group_channels = op(
        "`out[m, c, k] = src[index[m, k], c]`, or zero for none.",
        "T src[n, c], I index[m, k]",
        "T out[m, c, k]",
        T=ITEMS,
        I=INTEGERS,
    )

    blend_channels = op(
        "`out[b, c, m]` is the sum over j of `weights[b, m, j] * src[index[b, m, j], c]`.",
        "T src[n, c], int32 index[b, m, k], T weights[b, m, k]",
        "T out[b, c, m]",
        T=REALS,
    )

    voxel_query = op(
        "The first k rows of `table` within `reach` cells and `radius`, then -1.",
        "float32 points[n, 3], float32 queries[m, 3], int32 coords[m, 4], "
        "int32 table[b, depth, height, width], ints reach[3], float radius, int k",
        "int32 rows[m, k]",
    )

    local_points = op(
        "(point, query, cell) for each query's first `limit` points in a ball or a cube, which "
        "has `grid` cells. With `first`, a cell takes one point.",
        "float32 points[n, 3], int64 offsets[bounds], float32 queries[m, 3], "
        "int64 query_offsets[bounds], float radius, bool ball, int limit, ints grid[3], bool first",
        "int32 triples[t, 3], int32 starts[m + 1]",
        syncs="True",
    )

    nearest_listed = op(
        "For each of a query's probes, the nearest three of the points that its span lists.",
        "float32 points[n, 3], float32 probes[m, g, 3], int32 listed[t], int32 spans[m, 2]",
        "float32 squares[m, g, 3], int32 rows[m, g, 3]",
    )

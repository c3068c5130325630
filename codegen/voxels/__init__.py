"""Points to voxels: number the voxels by first appearance, then fill them."""

from codegen.core.family import Family
from codegen.core.signature import Op, op
from codegen.core.types import AXES, REALS, Constant
from codegen.voxels.kernels import KERNELS

_CLOUDS = "T points[n, c], int64? offsets[bounds]"
_GRID = "floats low[d], floats size[d], ints shape[d]"
_AXES = Constant("d", AXES)


def _filling(doc: str, grid: str) -> Op:
    return op(
        doc,
        f"{_CLOUDS}, {grid}, int max_points, int max_voxels,"
        "bool dense, bool means, bool slots, bool padded",
        "T features[m, max_points if dense else 1, c], int32 coords[m, d + 1], int32 counts[m],"
        "int64 point_voxel[n], int32 point_slot[n if slots else 0]",
        syncs="not padded",
        known={"m": "torch.sym_max(bounds - 1, 1) * max_voxels if padded else None"},
        cacheable=["coords"],
        T=REALS,
        D=_AXES,
    )


class Voxels(Family):
    kernels = KERNELS

    locate_voxels = op(
        "Each point's cloud and cell, or a row of -1. Without `offsets` there is one cloud.",
        f"{_CLOUDS}, {_GRID}",
        "int32 coords[n, d + 1]",
        T=REALS,
        D=_AXES,
    )

    fill_voxels = _filling(
        """The voxels of each cloud, in order of first appearance.

        `dense` features hold the points, padded with zeros or with `means`; others hold the mean.
        With `slots`, `point_slot` is each point's place in its voxel, or -1. `padded` results have
        `max_voxels` rows for each cloud, with the unused ones last.
        """,
        _GRID,
    )

    fill_cells = _filling(
        "`fill_voxels` with the cells of `point_cells`, which are found in float64.",
        "floats low[d], floats size[d], floats origin[d], ints shape[d]",
    )

    finite_bounds = op(
        """The lows and the highs of the points whose first `axes` columns are all finite.

        Without such a point, the lows are infinity and the highs minus infinity.
        """,
        "T points[n, c], int axes",
        "T bounds[2, axes]",
        T=REALS,
    )

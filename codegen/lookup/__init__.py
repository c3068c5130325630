"""Finding given sites among others, the cells of points, and choices among rows."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import REALS, Constant
from codegen.lookup.kernels import KERNELS


class Lookup(Family):
    kernels = KERNELS

    map_onto = op(
        """The table of a regular or transposed convolution whose outputs are `targets`.

        Nothing raises: a row of `coords` that is out of range has no links, and of duplicates only
        the last has any. A regular convolution's targets and padding may be negative.
        """,
        "int32 coords[n, d + 1], ints shape[d], int batch_size, int32 targets[m, d + 1],"
        "ints kernel[d], ints stride[d], ints padding[d], ints dilation[d], bool transposed",
        "int32 table[m, prod(kernel)]",
        cacheable=["table"],
        D=Constant("d", (1, 2, 3, 4)),
    )

    kept_rows = op(
        "The rows at which `keep` is set. With `padded`, -1 fills up to all n of them.",
        "bool keep[n], bool padded",
        "int32 rows[m]",
        syncs="not padded",
        known={"m": "n if padded else None"},
    )

    commonest = op(
        """Each group's most frequent label other than `ignore`, or `ignore` if it has none.

        Equal labels must be adjacent. The first wins a tie, and a group out of range is skipped.
        """,
        "int64 labels[n], int64 groups[n], int size, int ignore",
        "int64 out[size]",
    )

    point_cells = op(
        "`floor((p - low) / size) - origin` along each point's first d columns, all in float64.",
        "T points[n, c], floats low[d], floats size[d], floats origin[d]",
        "float64 cells[n, d]",
        T=REALS,
    )

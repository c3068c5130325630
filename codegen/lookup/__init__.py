"""Finding given sites among others, and what is read or chosen through the rows found."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import REALS, Constant

_LINKS = "int32 table[m, k], T weights[m, k]"


class Lookup(Family):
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

    blend_rows = op(
        "Each table row's weighted sum of features. An entry out of range adds nothing.",
        f"T features[n, c], {_LINKS}",
        "T out[m, c]",
        T=REALS,
    )

    spread_rows = op(
        "The transpose of `blend_rows`.",
        f"T values[m, c], {_LINKS}, int inputs",
        "T out[inputs, c]",
        T=REALS,
    )

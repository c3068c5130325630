"""Rows and points moved by an index: gathers, and scatters that reduce in a fixed order."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import FLOATS, INTEGERS, ITEMS, REALS, Choice
from codegen.scatter import indices, rows, weighted


class Scatter(Family):
    """With `check`, an index outside the rows raises. Without it, that index counts as none."""

    kernels = (*indices.KERNELS, *rows.KERNELS, *weighted.KERNELS)

    gather = op(
        "`src[index]`, with `fill` where the index is -1 or `keep` is zero.",
        "T src[n, c], I index[m], scalar fill, uint8? keep[m, c], bool check",
        "T out[m, c]",
        syncs="check",
        T=ITEMS,
        I=INTEGERS,
    )

    scatter = op(
        "The reduced rows, their counts, and with `track` a mark on each element that won.",
        "T src[n, c], I index[n], int size, Reduce reduce, bool track, bool check",
        "T out[size, c], int32 counts[size], uint8 won[n if track else 0, c if track else 0]",
        syncs="check",
        T=FLOATS,
        I=INTEGERS,
        Reduce=Choice(("sum", "mean", "max", "min")),
    )

    gather_points = op(
        "`out[b, c, m] = features[b, c, index[b, m]]`, or zero for none.",
        "T features[b, c, n], I index[b, m], bool check",
        "T out[b, c, m]",
        syncs="check",
        T=ITEMS,
        I=INTEGERS,
    )

    sum_points = op(
        "The adjoint of `gather_points`.",
        "T src[b, c, m], I index[b, m], int size",
        "T out[b, c, size]",
        T=REALS,
        I=INTEGERS,
    )

    ragged_offsets = op(
        "The offsets of parts with these numbers of rows, made on `like`'s device without a copy.",
        "T like[*axes], host_ints rows[parts]",
        "int64 offsets[parts + 1]",
        T=ITEMS,
    )

    winning_rows = op(
        "For each result of a tracked `scatter`, the row that won, or -1.",
        "uint8 won[n, c], I index[n], int size",
        "int64 rows[size, c]",
        header="segments",
        I=INTEGERS,
    )

    segment_index = op(
        "The part of each of a ragged batch's rows.",
        "int64 offsets[bounds], int rows",
        "int32 index[rows]",
        header="segments",
    )

    checked_index = op(
        "The index, which must lie in [least, size). The CPU raises otherwise, and CUDA asserts.",
        "I index[n], int least, int size",
        "int32 rows[n]",
        header="segments",
        I=INTEGERS,
    )

    batch_rows = op(
        "Indices within each of a batch's parts of `size` rows, as rows of the whole.",
        "I index[b, m], int size, bool check",
        "int32 rows[b, m]",
        syncs="check",
        header="segments",
        I=INTEGERS,
    )

    weighted_gather = op(
        "`out[i]` is the sum over j of `weights[i, j] * src[index[i, j]]`.",
        "T src[n, c], I index[m, k], T? weights[m, k], bool check",
        "T out[m, c]",
        syncs="check",
        header="weighted",
        T=REALS,
        I=INTEGERS,
    )

    weighted_scatter = op(
        "The adjoint of `weighted_gather`, whose row r is `out[r // size, :, r % size]`.",
        "T src[m, c], I index[m, k], T? weights[m, k], int batches, int size",
        "T out[batches, c, size]",
        header="weighted",
        T=REALS,
        I=INTEGERS,
    )

    row_products = op(
        "`out[i, j]` is the dot product of `other[i]` and `src[index[i, j]]`.",
        "T src[n, c], I index[m, k], T other[m, c]",
        "T out[m, k]",
        header="weighted",
        T=REALS,
        I=INTEGERS,
    )

    blend_rows = op(
        "`weighted_gather` without its check.",
        "T features[n, c], int32 table[m, k], T weights[m, k]",
        "T out[m, c]",
        header="weighted",
        T=REALS,
    )

    spread_rows = op(
        "`weighted_scatter` onto `inputs` rows.",
        "T values[m, c], int32 table[m, k], T weights[m, k], int inputs",
        "T out[inputs, c]",
        header="weighted",
        T=REALS,
    )

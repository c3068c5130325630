"""Sorting integer keys and rows, and counting bits."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import ELEMENTS, INTEGERS, Choice, Constant, as_bits
from codegen.sort import kernels, primitives


class Sort(Family):
    kernels = (*kernels.KERNELS, *primitives.KERNELS)
    cuda_units = ("cuda_primitives",)

    sort_keys = op(
        "The keys in stable order of `keys & mask`, and where each came from.",
        "K keys[n], int mask",
        "K sorted[n], int64 order[n]",
        K=as_bits("int32", "int64", "uint32", "uint64"),
    )

    count_bits = op(
        "The number of set bits in each integer.",
        "K x[*axes]",
        "int32 counts[*axes]",
        K=as_bits(*(dtype for dtype in ELEMENTS if "float" not in dtype)),
    )

    unique_coords = op(
        "The distinct rows without a negative entry, sorted; each row's place or -1; their counts.",
        "I coords[n, k]",
        "I unique[m, k], int64 inverse[n], int32 counts[m]",
        syncs="True",
        I=INTEGERS,
    )

    unique_rows = op(
        """`unique_coords` for signed rows. It drops only a row that is all -1.

        It keeps that one too where another row starts with a negative entry.
        """,
        "I coords[n, k]",
        "I unique[m, k], int64 inverse[n], int32 counts[m]",
        syncs="True",
        I=INTEGERS,
    )

    serialize = op(
        "The batch index above the cell's place on the curve, or -1 for a batch that does not fit.",
        "I coords[n, k], Curve order, int bits, bool check",
        "int64 codes[n]",
        syncs="check",
        header="serialize",
        I=INTEGERS,
        K=Constant("k", (2, 3, 4, 5)),
        Curve=Choice(("z", "hilbert")),
    )

"""Kernel maps. A table is [M, K]: the input row that offset k brings to output row m, or -1."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import AXES, INTEGERS, Constant
from codegen.maps.kernels import KERNELS

_SITES = "I coords[n, d + 1], ints shape[d], int? batch_size"
_AXES = Constant("d", AXES)


class Maps(Family):
    """With `check`, rows that are out of range or repeated raise. Without it, the first kind has
    no links, and of the second only the last has any.

    On padded sites nothing raises, and `report` tells what would have. Its entries are -1, or
    INT32_MAX minus the first row out of range; the same for the first repeated row; and the number
    of outputs, if they exceed the capacity.
    """

    kernels = KERNELS

    submanifold_map = op(
        "The table of a centred kernel whose outputs are its inputs.",
        f"{_SITES}, ints kernel[d], ints dilation[d], bool check, bool padded",
        "int32 table[n, prod(kernel)], int32 report[3]",
        syncs="check and not padded",
        cacheable=["table"],
        I=INTEGERS,
        D=_AXES,
    )

    strided_map = op(
        """The table and the sorted outputs of a regular or transposed convolution.

        With a `capacity` the sites are padded, and the lowest outputs that fit are kept.
        """,
        f"{_SITES}, ints out_shape[d], ints kernel[d], ints stride[d], ints padding[d],"
        "ints dilation[d], bool transposed, bool check, int? capacity",
        "int32 table[m, prod(kernel)], int32 out_coords[m, d + 1], int32 report[3]",
        syncs="capacity is None",
        known={"m": "capacity"},
        cacheable=["table"],
        I=INTEGERS,
        D=_AXES,
    )

    reverse_table = op(
        "The table from input rows to output rows.",
        "int32 table[m, k], int inputs",
        "int32 reverse[inputs, k]",
        cacheable=["reverse"],
    )

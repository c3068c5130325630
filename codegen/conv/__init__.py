"""Sparse convolution over a table."""

from collections.abc import Mapping

from codegen.conv import microkernels
from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.target import Target
from codegen.core.types import FLOATS, Choice

_LAYOUT = Choice(("oik", "iok", "oki", "iko", "kio", "koi"))
_READING = "Layout layout, int groups, bool mirrored, bool flipped, bool tf32"


class Conv(Family):
    """`layout` orders a weight's memory: output channels, input channels and kernel offsets, with
    the groups just before the first of the channels. `flipped` reverses the offsets.

    `mirrored` says that the reverse table is this one, flipped, which only gradients use. `tf32`
    allows float32 operands to be rounded to 10 bits, where that is faster.
    """

    sparse_conv = op(
        "Each output row sums its neighbours' features times their offsets' matrices.",
        "T features[n, c], T weight[*axes], T? bias[channels], int32 table[m, k], int channels,"
        + _READING,
        "T out[m, channels]",
        header="forward",
        T=FLOATS,
        Layout=_LAYOUT,
    )

    sparse_conv_gradient = op(
        "The gradient of `sparse_conv`'s weight, which has this `shape`.",
        f"T features[n, c], T grad[m, channels], int32 table[m, k], ints shape, {_READING}",
        "T out[*shape]",
        header="gradient",
        T=FLOATS,
        Layout=_LAYOUT,
    )

    column_sums = op(
        "The gradient of a bias. torch's own sum changes its order with the thread count.",
        "T values[n, c]",
        "T sums[c]",
        header="gradient",
        T=FLOATS,
    )

    def emitted(self, target: Target) -> Mapping[str, str]:
        return microkernels.headers() if target.is_cpu else {}

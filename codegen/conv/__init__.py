"""Sparse convolution over a table."""

from collections.abc import Mapping

from codegen.conv import forward, gradient, microkernels, norm, plan, variants
from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.target import Target
from codegen.core.types import FLOATS, REALS, Choice, types

_LAYOUT = Choice(("oik", "iok", "oki", "iko", "kio", "koi"))
_READING = "Layout layout, int groups, bool mirrored, bool flipped, bool tf32"
_FROZEN = "int32 table[m, k], Layout layout, int groups, floats activation[3]"
_FOLDED = (
    "B? bias[channels], N? mean[channels], N? variance[channels], N? norm_weight[channels],"
    "N? norm_bias[channels], float eps"
)
_SIGNS = "uint8 signs[(m + 7) // 8, channels]"
# Kernels look at these dtypes as they run, which saves a template for each.
_UNTYPED_REALS = dict.fromkeys(REALS, "char")
_UNTYPED_FLOATS = dict.fromkeys(FLOATS, "char")
_UNTYPED = dict.fromkeys([*FLOATS, "int8"], "char")


class Conv(Family):
    """`layout` orders a weight's memory: output channels, input channels and kernel offsets, with
    the groups just before the first of the channels. `flipped` reverses the offsets.

    `mirrored` says that the reverse table is this one, flipped, which only gradients use. `tf32`
    allows float32 operands to be rounded to 10 bits, where that is faster.

    Fused ops add `bias` to each sum, apply a batch normalisation if there are `mean` and
    `variance`, add `residual`, and activate. `activation` is the slope below zero and the two
    bounds of a clamp: (1, -inf, inf) for none, and (0, 0, inf) for ReLU. An int8 tensor counts
    multiples of its step, and -128 is NaN. `constant` lets a session or a cache keep the packed
    weight.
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

    normalized_conv = op(
        """`sparse_conv`, normalisation by the batch's statistics, a residual sum and leaky ReLU.

        It fills `statistics`, and moves the running ones unless they are empty. `sums` is the
        convolution's result, and `signs` has a bit for each value that the activation passed.
        """,
        "T features[n, c], T weight[*axes], T? bias[channels], int32 table[m, k], int channels,"
        f"{_READING}, N? norm_weight[channels], N? norm_bias[channels], N! running_mean[tracked],"
        "N! running_var[tracked], float momentum, float eps, W! statistics[4, channels],"
        "T? residual[m, channels], float slope",
        f"T out[m, channels], T sums[m, channels], {_SIGNS}",
        header="norm",
        T=FLOATS,
        N=_UNTYPED_FLOATS,
        W=_UNTYPED_REALS,
        Layout=_LAYOUT,
    )

    normalize = op(
        "The `out` of `normalized_conv` again, from its `sums` and `statistics`.",
        "T sums[m, channels], W statistics[4, channels], T? residual[m, channels], float slope",
        "T out[m, channels]",
        header="norm",
        T=FLOATS,
        W=_UNTYPED_REALS,
    )

    normalize_gradient = op(
        "The gradients of `normalized_conv`'s sums, residual, and norm's weight and bias.",
        f"T grad[m, channels], T sums[m, channels], {_SIGNS}, W statistics[4, channels],"
        "float slope, bool with_residual",
        "T sums_grad[m, channels], T residual_grad[m if with_residual else 0, channels],"
        "W weight_grad[channels], W bias_grad[channels]",
        header="norm",
        T=FLOATS,
        W=_UNTYPED_REALS,
    )

    fused_conv = op(
        "`sparse_conv` with the layers that follow it.",
        f"T features[n, c], T weight[*axes], int channels, {_FOLDED}, T? residual[m, channels],"
        f"{_FROZEN}, bool tf32, bool constant",
        "T out[m, channels]",
        header="forward",
        T=FLOATS,
        B=_UNTYPED_FLOATS,
        N=_UNTYPED_FLOATS,
        Layout=_LAYOUT,
    )

    fused_int8_conv = op(
        "`fused_conv` with exact int32 sums. It rounds float features, and gives `like`'s dtype.",
        "F features[n, c], int8 weight[*axes], float32 weight_steps[channels],"
        f"float32 input_step[1], {_FOLDED}, R? residual[m, channels], float32? residual_step[1],"
        f"{_FROZEN}, T like[*unused], float32? out_step[1], bool constant",
        "T out[m, channels]",
        header="int8",
        F=types(*FLOATS, "int8"),
        B=_UNTYPED_FLOATS,
        N=_UNTYPED_FLOATS,
        R=_UNTYPED,
        T=_UNTYPED,
        Layout=_LAYOUT,
    )

    frozen_conv = op(
        "`fused_conv` with its bias and normalisation folded: `sum * affine[0] + affine[1]`.",
        "T features[n, c], T weight[*axes], W affine[2, channels], T? residual[m, channels],"
        f"{_FROZEN}, bool tf32",
        "T out[m, channels]",
        header="forward",
        T=FLOATS,
        W=_UNTYPED_REALS,
        Layout=_LAYOUT,
    )

    int8_conv = op(
        "`frozen_conv` with exact int32 sums. The result has the dtype of `like`.",
        "int8 features[n, c], int8 weight[*axes], float32 affine[2, channels],"
        f"R? residual[m, channels], {_FROZEN}, T like[*unused], float residual_step, float step",
        "T out[m, channels]",
        header="int8",
        R=_UNTYPED,
        T=types(*FLOATS, "int8"),
        Layout=_LAYOUT,
    )

    round_to_int8 = op(
        "Values as multiples of `step`, rounded as `int8_conv` rounds its results.",
        "T values[n, c], float step",
        "int8 out[n, c]",
        header="int8",
        T=FLOATS,
    )

    kernels = (
        plan.ConvAlign,
        plan.ConvSortRuns,
        plan.ConvMergeRuns,
        plan.ConvWriteLinks,
        forward.Forward,
        gradient.ConvCountPairs,
        gradient.ConvListPairs,
        gradient.Gradient,
        gradient.ConvAddSplits,
        *norm.KERNELS,
    )
    cuda_units = ("cuda_prepare",)

    def emitted(self, target: Target) -> Mapping[str, str]:
        return microkernels.headers() if target.is_cpu else variants.headers()

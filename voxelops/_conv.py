"""Sparse convolution over a kernel map."""

from typing import Any

import torch
from torch import Tensor

from voxelops import _checks, _tables
from voxelops._library import operator
from voxelops._maps import KernelMap, checked_features
from voxelops._native import native


def sparse_conv(
    features: Tensor, weight: Tensor, map: KernelMap, bias: Tensor | None = None, groups: int = 1
) -> Tensor:
    """Convolve [N, Cin] features into [M, Cout].

    `weight` has torch's layout: [Cout, Cin / groups, *kernel], or [Cin, Cout / groups, *kernel]
    with a transposed or inverse map.
    """
    features = checked_features(features, map)
    weight = _checks.tensor("weight", weight, _checks.FLOATS)
    groups = _checks.integer("groups", groups, 1)
    if tuple(weight.shape[2:]) != map.kernel_size or weight.shape[0] % groups:
        layout = "Cin, Cout / groups" if map.transposed else "Cout, Cin / groups"
        raise ValueError(
            f"weight must have shape [{layout}, {', '.join(f'{k}' for k in map.kernel_size)}] "
            f"with groups={groups} dividing the first, got {list(weight.shape)}"
        )
    matrices = weight.flatten(2).unflatten(0, (groups, weight.shape[0] // groups))
    return apply_matrices(
        features, matrices.permute((3, 0, 1, 2) if map.transposed else (3, 0, 2, 1)), bias, map
    )


def apply_matrices(
    features: Tensor, matrices: Tensor, bias: Tensor | None, map: KernelMap
) -> Tensor:
    """`sparse_conv` on checked features, with weights as a [K, groups, Cin, Cout] view."""
    _, groups, depth, columns = matrices.shape
    if features.shape[1] != groups * depth:
        raise ValueError(
            f"features must have {groups * depth} channels to match weight, got {features.shape[1]}"
        )
    if bias is not None:
        bias = _checks.tensor("bias", bias, _checks.FLOATS, "Cout")
        if bias.shape[0] != groups * columns:
            raise ValueError(f"bias must have {groups * columns} entries, got {bias.shape[0]}")
    _checks.same_device(features=features, weight=matrices, bias=bias)
    kind = features.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind) and features.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(kind)
        features, matrices = features.to(dtype), matrices.to(dtype)
        bias = None if bias is None else bias.to(dtype)
    for name, value in (("weight", matrices), ("bias", bias)):
        if value is not None and value.dtype != features.dtype:
            raise TypeError(f"{name} must be {features.dtype} like features, got {value.dtype}")
    if depth == 1 and groups > 1 and columns > 1:
        # Depthwise with a channel multiplier is plain depthwise on repeated channels.
        features = features[:, :, None].expand(-1, -1, columns).flatten(1)
        matrices = matrices.flatten(1)[:, :, None, None]
    plan = map._planned()
    return _convolve(features, matrices, bias, map._table, plan, map._mirrored)


def _is_depthwise(groups: int, depth: int, columns: int) -> bool:
    return groups > 1 and depth == columns == 1


def _tf32(features: Tensor) -> bool:
    """The switch that `torch.nn.Conv3d` follows."""
    if features.dtype != torch.float32:
        return False
    # From torch 2.9 the older flag refuses to be read once the newer one has been set.
    newer = getattr(torch.backends.cudnn, "conv", None)
    return bool(newer.fp32_precision == "tf32" if newer else torch.backends.cudnn.allow_tf32)


def _to_inputs(
    grad: Tensor, matrices: Tensor, table: Tensor, plan: Tensor, mirrored: bool, inputs: int
) -> Tensor:
    """The transpose of `_convolve`: the same kernel on the reverse table."""
    if mirrored:
        matrices = matrices.flip(0)
    else:
        table = _tables.reverse_table(table, inputs)
        plan = _tables.make_plan(table, grad.shape[0])
    return _convolve(grad, matrices.transpose(2, 3), None, table, plan, mirrored)


def _convolve_fake(features: Tensor, matrices: Tensor, _: Any, table: Tensor, *__: Any) -> Tensor:
    return features.new_empty((table.shape[0], matrices.shape[1] * matrices.shape[3]))


def _convolve_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, matrices, _, table, plan, ctx.mirrored = inputs
    ctx.save_for_backward(features, matrices, table, plan)


def _convolve_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    features, matrices, table, plan = ctx.saved_tensors
    links, needed, grad = (table, plan, ctx.mirrored), ctx.needs_input_grad, grad.contiguous()
    return (
        _to_inputs(grad, matrices, *links, features.shape[0]) if needed[0] else None,
        _weight_gradient(features, grad, matrices.shape[1], *links) if needed[1] else None,
        _column_sums(grad) if needed[2] else None,
        *[None] * 3,
    )


@operator(_convolve_fake, backward=_convolve_backward, setup=_convolve_setup)
def _convolve(
    features: Tensor,
    matrices: Tensor,
    bias: Tensor | None,
    table: Tensor,
    plan: Tensor,
    mirrored: bool,
) -> Tensor:
    out = _convolve_fake(features, matrices, bias, table)
    if features.numel() == 0 or out.numel() == 0:
        return out.zero_() if bias is None else out.copy_(bias)
    features, bias = features.contiguous(), None if bias is None else bias.contiguous()
    if _is_depthwise(*matrices.shape[1:]):
        native.depthwise(features, matrices.flatten(1).contiguous(), bias, table, out)
        return out
    # The kernels pack the weights themselves, from any order of axes.
    order = sorted(range(4), key=matrices.stride, reverse=True)
    weight = matrices.permute(order).contiguous()
    strides = [weight.stride(order.index(axis)) for axis in range(4)]
    tf32 = _tf32(features)
    native.convolve(features, weight, matrices.shape, strides, bias, table, plan, tf32, out)
    return out


def _weight_gradient_fake(features: Tensor, grad: Tensor, groups: int, *links: Any) -> Tensor:
    channels = features.shape[1] // groups, grad.shape[1] // groups
    return features.new_empty((links[0].shape[1], groups, *channels))


def _weight_gradient_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, grad, _, table, plan, ctx.mirrored = inputs
    ctx.save_for_backward(features, grad, table, plan)


def _weight_gradient_backward(ctx: Any, matrices: Tensor) -> tuple[Tensor | None, ...]:
    features, grad, table, plan = ctx.saved_tensors
    return (
        _to_inputs(grad, matrices, table, plan, ctx.mirrored, features.shape[0]),
        _convolve(features, matrices, None, table, plan, ctx.mirrored),
        *[None] * 4,
    )


@operator(_weight_gradient_fake, backward=_weight_gradient_backward, setup=_weight_gradient_setup)
def _weight_gradient(
    features: Tensor, grad: Tensor, groups: int, table: Tensor, plan: Tensor, mirrored: bool
) -> Tensor:
    out = _weight_gradient_fake(features, grad, groups, table)
    if features.numel() == 0 or grad.numel() == 0:
        return out.zero_()
    features, grad = features.contiguous(), grad.contiguous()
    if _is_depthwise(*out.shape[1:]):
        native.depthwise_gradient(features, grad, table, out)
    else:
        native.weight_gradient(features, grad, out.shape, table, plan, _tf32(features), out)
    return out


def _column_sums_setup(ctx: Any, inputs: tuple[Tensor], output: Tensor) -> None:
    ctx.rows = inputs[0].shape[0]


@operator(
    lambda values: values.new_empty(values.shape[1]),
    backward=lambda ctx, grad: grad.expand(ctx.rows, -1),
    setup=_column_sums_setup,
)
def _column_sums(values: Tensor) -> Tensor:
    out = values.new_empty(values.shape[1])
    native.column_sums(values.contiguous(), out)
    return out

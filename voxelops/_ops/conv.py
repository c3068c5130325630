"""Sparse convolution over a kernel map."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.utils.flop_counter import register_flop_formula

from voxelops import _kernels
from voxelops._ops.maps import KernelMap, checked_features
from voxelops._runtime import checks, torch_private
from voxelops._runtime.gradients import Call, Tensors, gradient, linear, no_gradient, tangent


def sparse_conv(
    features: Tensor, weight: Tensor, map: KernelMap, bias: Tensor | None = None, groups: int = 1
) -> Tensor:
    """Convolve the features at a map's N inputs into [M, Cout] at its outputs.

    Args:
        features: [N, Cin].
        weight: In torch's layout: [Cout, Cin / groups, *kernel], or [Cin, Cout / groups, *kernel]
            with a transposed or inverse map.
        map: From `kernel_map`.
        bias: [Cout].
        groups: As in torch.

    ```python
    map = voxelops.kernel_map(torch.tensor([[0, 0, 0], [0, 1, 1]]), (4, 4), 2, stride=2)
    voxelops.sparse_conv(torch.rand(2, 4), torch.rand(8, 4, 2, 2), map)  # [1, 8]
    ```
    """
    features = checked_features(features, map)
    weight = checks.tensor("weight", weight, checks.FLOATS)
    groups, shape = checks.integer("groups", groups, 1), [*weight.shape]
    if tuple(shape[2:]) != map.kernel_size or shape[0] % groups:
        layout = "Cin, Cout / groups" if map.transposed else "Cout, Cin / groups"
        raise ValueError(
            f"weight must have shape [{layout}, {', '.join(f'{k}' for k in map.kernel_size)}] "
            f"with groups={groups} dividing the first, got {shape}"
        )
    first, second = shape[0], shape[1] * groups
    if map.transposed:
        return convolve(features, weight, bias, map, "iok", first, second, groups)
    return convolve(features, weight, bias, map, "oik", second, first, groups)


def is_usual(features: Any, weight: Any, bias: Any, map: Any, in_channels: int) -> bool:
    """Whether nothing needs converting, and the kernel checks all else.

    The full checks take as long as a small convolution.
    """
    return (
        not (torch.compiler.is_compiling() or torch_private.is_any_autocast_enabled())
        and type(map) is KernelMap
        and map._version is None
        and type(features) is Tensor
        and type(weight) is Parameter
        and (bias is None or type(bias) is Parameter)
        and not features.is_meta
        and features.dtype is weight.dtype
        and features.layout is weight.layout is torch.strided
        and features.shape == (map._inputs, in_channels)
    )


@torch_private.constant_result
def cudnn_tf32() -> bool:
    """The switch that `torch.nn.Conv3d` follows."""
    # From torch 2.9 the older flag refuses to be read once the newer one has been set.
    newer = getattr(torch.backends.cudnn, "conv", None)
    return bool(newer.fp32_precision == "tf32" if newer else torch.backends.cudnn.allow_tf32)


def convolve(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    map: KernelMap,
    layout: str,
    in_channels: int,
    out_channels: int,
    groups: int,
    wants_tf32: Callable[[], bool] = cudnn_tf32,
) -> Tensor:
    """`sparse_conv` with a weight in any of the layouts of `codegen/conv`."""
    if groups != 1 or not is_usual(features, weight, bias, map, in_channels):
        features, weight, bias, groups = operands(
            checked_features(features, map), weight, bias, in_channels, out_channels, groups
        )
    table, mirrored, tf32 = map._table, map._mirrored, allows_tf32(features, wants_tf32)
    return _kernels.sparse_conv(
        features, weight, bias, table, out_channels, layout, groups, mirrored, False, tf32
    )


def check_width(features: Tensor, in_channels: int) -> None:
    if features.shape[1] != in_channels:
        raise ValueError(
            f"features must have {in_channels} channels to match weight, got {features.shape[1]}"
        )


def operands(
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    in_channels: int,
    out_channels: int,
    groups: int,
) -> tuple[Tensor, Tensor, Tensor | None, int]:
    """The features, weight, bias and groups as the kernels take them."""
    check_width(features, in_channels)
    if bias is not None:
        bias = checks.tensor("bias", bias, checks.FLOATS, "Cout")
        if bias.shape[0] != out_channels:
            raise ValueError(f"bias must have {out_channels} entries, got {bias.shape[0]}")
    if torch_private.is_any_autocast_enabled():
        features, weight, bias = _autocast(features, weight, bias)
    dtype = features.dtype
    if weight.dtype != dtype:
        raise TypeError(f"weight must be {dtype} like features, got {weight.dtype}")
    if bias is not None and bias.dtype != dtype:
        raise TypeError(f"bias must be {dtype} like features, got {bias.dtype}")
    if 1 < groups == in_channels < out_channels:
        # Depthwise with a channel multiplier is plain depthwise on repeated channels.
        features = features[:, :, None].expand(-1, -1, out_channels // groups).flatten(1)
        groups = out_channels
    return features, weight, bias, groups


def _autocast(
    features: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    kind = features.device.type
    if kind == "meta" or not torch.is_autocast_enabled(kind) or features.dtype == torch.float64:
        return features, weight, bias
    dtype = torch.get_autocast_dtype(kind)
    return features.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype)


def allows_tf32(features: Tensor, wanted: Callable[[], bool]) -> bool:
    return features.is_cuda and features.dtype == torch.float32 and wanted()


@torch_private.constant_result
def matmul_tf32() -> bool:
    """The switch that `torch.mm` follows, and so the peers that call cuBLAS."""
    newer = getattr(torch.backends.cuda.matmul, "fp32_precision", None)
    return bool(newer == "tf32" if newer else torch.backends.cuda.matmul.allow_tf32)


def _to_outputs(call: Call, features: Tensor, weight: Tensor, channels: int) -> Tensor:
    reading = call.layout, call.groups, call.mirrored, call.flipped, call.tf32
    return _kernels.sparse_conv(features, weight, None, call.table, channels, *reading)


def to_inputs(call: Call, grad: Tensor, weight: Tensor) -> Tensor:
    """The transpose of the convolution: the same op on the reverse table."""
    inputs, channels = call.shapes["features"]
    table = call.table if call.mirrored else _kernels.reverse_table(call.table, inputs)
    layout = call.layout.translate(str.maketrans("io", "oi"))
    reading = layout, call.groups, call.mirrored, call.flipped != call.mirrored, call.tf32
    return _kernels.sparse_conv(grad, weight, None, table, channels, *reading)


def to_weight(call: Call, features: Tensor, grad: Tensor, shape: Any) -> Tensor:
    reading = call.layout, call.groups, call.mirrored, call.flipped, call.tf32
    return _kernels.sparse_conv_gradient(features, grad, call.table, shape, *reading)


@gradient(_kernels.sparse_conv, ("features", "weight", "table"))
def _(call: Call, grad: Tensor) -> Tensors:
    grad, needs = grad.contiguous(), call.needs
    return {
        "features": to_inputs(call, grad, call.weight) if needs["features"] else None,
        "weight": to_weight(call, call.features, grad, call.weight.shape)
        if needs["weight"]
        else None,
        "bias": _kernels.column_sums(grad) if needs["bias"] else None,
    }


@tangent(_kernels.sparse_conv)
def _(call: Call, tangents: Tensors) -> Tensor:
    total: Tensor = call.features.new_zeros((call.table.shape[0], call.channels))
    if (features := tangents["features"]) is not None:
        total = total + _to_outputs(call, features, call.weight, call.channels)
    if (weight := tangents["weight"]) is not None:
        total = total + _to_outputs(call, call.features, weight, call.channels)
    return total if (bias := tangents["bias"]) is None else total + bias


@gradient(_kernels.sparse_conv_gradient, ("features", "grad", "table"))
def _(call: Call, weight: Tensor) -> Tensors:
    return {
        "features": to_inputs(call, call.grad, weight),
        "grad": _to_outputs(call, call.features, weight, call.grad.shape[1]),
    }


linear(_kernels.sparse_conv_gradient, "features", "grad")


@gradient(_kernels.column_sums)
def _(call: Call, grad: Tensor) -> Tensors:
    return {"values": grad.expand(call.shapes["values"])}


linear(_kernels.column_sums, "values")

_FROZEN = "a frozen model has no gradients; differentiate the model that it was made from"
no_gradient(_kernels.fused_conv, _FROZEN)
no_gradient(_kernels.frozen_conv, _FROZEN)
no_gradient(_kernels.int8_conv, _FROZEN)


def _refuse_int8_result(call: Call) -> Tensors:
    """It would end autograd's graph in silence. Only an exported program comes to this."""
    if call.out.dtype == torch.int8:
        raise NotImplementedError(_FROZEN)
    return {}


no_gradient(_kernels.fused_int8_conv, _FROZEN, _refuse_int8_result)


def _count_flops(name: str) -> None:
    op = getattr(torch.ops.voxelops, name)
    names = [argument.name for argument in torch_private.schema(op.default).arguments]

    @register_flop_formula(op, get_raw=True)
    def _(*args: Any, out_val: Tensor) -> int:
        """Two for each pair and matrix entry. Where the table has no values, every link counts."""
        given = dict(zip(names, args, strict=True))
        table, weight = given["table"], given.get("weight", out_val)
        has_values = type(table) is Tensor and not table.is_meta
        pairs = int((table >= 0).sum()) if has_values else table.numel()
        return int(2 * pairs * (weight.numel() // max(table.shape[1], 1)))


for _name in ("sparse_conv", "frozen_conv", "int8_conv", "fused_conv", "fused_int8_conv"):
    _count_flops(_name)
_count_flops("sparse_conv_gradient")

"""A convolution in training with the batch norm, residual sum and activation that follow it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.conv import to_inputs, to_weight
from voxelops._ops.maps import KernelMap
from voxelops._runtime import torch_private
from voxelops._runtime.gradients import Call

_LONGEST_RECIPE = 2
"""Each stage costs a pass over the rows in the backward pass."""


class Stage(NamedTuple):
    """What gives a result again from the convolution's sums, which are kept in any case."""

    sums: Tensor
    statistics: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float
    slope: float


Recipe = tuple[Stage, ...]
"""Each stage's result is the next one's residual. The last one gives the features."""


def normalized_conv(
    operands: tuple[Tensor, Tensor, Tensor | None, int],
    map: KernelMap,
    channels: int,
    layout: str,
    tf32: bool,
    norm: Any,
    residual: Tensor | None,
    slope: float,
    recipes: tuple[Recipe, Recipe],
) -> tuple[Tensor, Recipe]:
    """The result, and its recipe if it has one. `recipes` are the features' and the residual's.

    Features with a recipe are not kept for the backward pass, which makes them again.
    """
    features, weight, bias, groups = operands
    mean = variance = None
    momentum = norm.momentum or 0.0
    if norm.track_running_stats:
        mean, variance = norm.running_mean, norm.running_var
        if (batches := norm.num_batches_tracked) is not None:
            batches.add_(1)
            momentum = 1 / float(batches) if norm.momentum is None else momentum
    scale, shift, eps = norm.weight, norm.bias, norm.eps
    if mean is None:
        given = next(tensor for tensor in (scale, shift, features) if tensor is not None)
        mean = variance = given.new_empty(0)
    wide = torch.promote_types(features.dtype, torch.float32)
    statistics = features.new_empty((4, channels), dtype=wide)
    reading = map._table, channels, layout, groups, map._mirrored, False, tf32
    settings = reading, (mean, variance, momentum, eps, statistics), slope, recipes[0]
    out, sums = _NormalizedConv.apply(features, weight, bias, scale, shift, residual, settings)  # type: ignore[no-untyped-call]
    before = () if residual is None else recipes[1]
    if residual is not None and not 0 < len(before) < _LONGEST_RECIPE:
        return out, ()
    return out, (*before, Stage(sums, statistics, scale, shift, eps, slope))


class _NormalizedConv(torch.autograd.Function):
    """The sums are a result too, so that a second derivative can flow through them."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, Tensor]:
        features, weight, bias, scale, shift, residual, (reading, tracking, slope, recipe) = inputs
        arguments: Any = features, weight, bias, *reading, scale, shift, *tracking, residual, slope
        out, sums, signs = _kernels.normalized_conv(*arguments)
        *_, ctx.eps, statistics = tracking
        ctx.reading, ctx.slope, ctx.shape = reading[2:], slope, features.shape
        ctx.stages = [stage[4:] for stage in recipe]
        source = [tensor for stage in recipe for tensor in stage[:4]] or [features]
        ctx.save_for_backward(weight, reading[0], sums, signs, statistics, scale, *source)
        ctx.set_materialize_grads(False)
        return out, sums

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        weight, table, sums, signs, statistics, scale, *source = ctx.saved_tensors
        (grad, sums_grad), needs, slope = grads, ctx.needs_input_grad, ctx.slope
        norm_grads: Sequence[Tensor | None] = None, None, None
        if grad is not None:
            if torch.is_grad_enabled():
                pulled, added, *learnt = _differentiably(grad, sums, signs, scale, ctx.eps, slope)
            else:
                pulled, added, *learnt = _kernels.normalize_gradient(
                    grad, sums, signs, statistics, slope, needs[5] and slope != 1
                )
            norm_grads = *learnt, grad if slope == 1 else added
            sums_grad = pulled if sums_grad is None else pulled + sums_grad
        if sums_grad is None:
            return (None,) * 7
        del sums  # whose memory then serves the features that are made again
        torch_private.release_saved(ctx)
        names = "layout", "groups", "mirrored", "flipped", "tf32"
        reading = dict(zip(names, ctx.reading, strict=True))
        call = Call(table=table, shapes={"features": ctx.shape}, **reading)
        weight_grad = None
        if needs[1]:  # first, so that features which are made again go before their gradient comes
            weight_grad = to_weight(call, _features(source, ctx.stages), sums_grad, weight.shape)
        return (
            to_inputs(call, sums_grad, weight) if needs[0] else None,
            weight_grad,
            _kernels.column_sums(sums_grad) if needs[2] else None,
            *(one if needed else None for one, needed in zip(norm_grads, needs[3:], strict=False)),
            None,
        )


def _features(saved: Sequence[Any], stages: Sequence[tuple[float, float]]) -> Any:
    """Those that were saved, or else what the saved recipe gives."""
    made: Any = None if stages else saved[0]
    for at, (eps, slope) in enumerate(stages):
        sums, statistics, scale, shift = saved[4 * at : 4 * at + 4]
        if torch.is_grad_enabled():
            values = _standardized(sums, eps)[0]
            values = values if scale is None else values * scale
            for added in (shift, made):
                values = values if added is None else values + added
            made = torch.nn.functional.leaky_relu(values, slope).to(sums.dtype)
        else:
            made = _kernels.normalize(sums, statistics, made, slope)
    return made


def _standardized(sums: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """With the inverse of each channel's deviation."""
    wide = sums.to(torch.promote_types(sums.dtype, torch.float32))
    centred = wide - wide.mean(0)
    inverse = (centred.square().mean(0) + eps).rsqrt()
    return centred * inverse, inverse


def _differentiably(
    grad: Tensor, sums: Tensor, signs: Tensor, scale: Tensor | None, eps: float, slope: float
) -> tuple[Tensor, ...]:
    """`normalize_gradient` in torch's ops, for a backward pass that is differentiated in turn."""
    bits = torch.arange(8, dtype=torch.uint8, device=grad.device)[:, None]
    passed = (signs[:, None] >> bits & 1).flatten(0, 1)[: len(grad)].bool()
    pulled = torch.where(passed, grad, grad * slope if slope else 0)
    standard, inverse = _standardized(sums, eps)
    weighted, plain = (pulled * standard).sum(0), pulled.sum(0, dtype=standard.dtype)
    factor = inverse if scale is None else inverse * scale
    sums_grad = (pulled - (plain + standard * weighted) / len(grad)) * factor
    return sums_grad.to(sums.dtype), pulled, weighted, plain

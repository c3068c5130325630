"""Sparse pooling over a kernel map. Only active inputs take part."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from voxelops._library import operator
from voxelops._maps import KernelMap, checked_features
from voxelops._native import native
from voxelops._tables import reverse_table


def sparse_max_pool(features: Tensor, map: KernelMap) -> Tensor:
    """The maximum of each output's inputs. NaN propagates; the first maximum gets the gradient."""
    return max_pool(checked_features(features, map), map._table, False)


def sparse_avg_pool(features: Tensor, map: KernelMap) -> Tensor:
    """The mean of each output's inputs, divided by their number and not by the kernel's volume."""
    return _sum_pool(checked_features(features, map), map._table, True)


def _pooled(features: Tensor, table: Tensor, *_: Any) -> Tensor:
    return features.new_empty((table.shape[0], features.shape[1]))


def _max_pool_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, table, ctx.like_spconv = inputs
    ctx.save_for_backward(features, table)


def _max_pool_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    features, table = ctx.saved_tensors
    return _max_pool_gradient(features, table, ctx.like_spconv, grad), None, None


@operator(_pooled, backward=_max_pool_backward, setup=_max_pool_setup)
def max_pool(features: Tensor, table: Tensor, like_spconv: bool) -> Tensor:
    """spconv's maximum starts from zero, and gives every tied input the whole gradient."""
    out = _pooled(features, table)
    native.max_pool(features.contiguous(), table, out)
    return out.clamp_(min=0) if like_spconv else out


def _refuse_second_derivative(*_: Any) -> NoReturn:
    raise RuntimeError("sparse_max_pool has no second derivative")


@operator(
    lambda features, *_: features.new_empty(features.shape), backward=_refuse_second_derivative
)
def _max_pool_gradient(features: Tensor, table: Tensor, like_spconv: bool, grad: Tensor) -> Tensor:
    features, grad = features.contiguous(), grad.contiguous()
    # Pooled again rather than saved, so that an in-place activation may follow the forward pass.
    maxima = max_pool(features.detach(), table, like_spconv)
    reverse, out = reverse_table(table, features.shape[0]), torch.empty_like(features)
    if like_spconv:
        native.route_to_ties(grad, features, maxima, reverse, out)
    else:
        winners = torch.empty_like(maxima, dtype=torch.int16)
        native.max_pool_winners(features, maxima, table, winners)
        native.route_to_winners(grad, winners, reverse, out)
    return out


def _sum_pool_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, table, ctx.average = inputs
    ctx.inputs = features.shape[0]
    ctx.save_for_backward(table)


def _sum_pool_backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    (table,) = ctx.saved_tensors
    shares = grad.to(torch.promote_types(grad.dtype, torch.float32))
    if ctx.average:
        shares = shares / (table >= 0).sum(1, keepdim=True).clamp(min=1)
    return _sum_pool(shares, reverse_table(table, ctx.inputs), False).to(grad.dtype), None, None


@operator(_pooled, backward=_sum_pool_backward, setup=_sum_pool_setup)
def _sum_pool(features: Tensor, table: Tensor, average: bool) -> Tensor:
    out = _pooled(features, table)
    native.sum_pool(features.contiguous(), table, average, out)
    return out

"""Points picked from channel-first features."""

from typing import Any

import torch
from torch import Tensor

from voxelops import _checks, _items
from voxelops._library import operator
from voxelops._native import native
from voxelops._scatter import narrow_index


def gather_points(features: Tensor, index: Tensor, *, check: bool = True) -> Tensor:
    """`features` [B, C, N] at the points `index` [B, M], as [B, C, M].

    An index outside [0, N) raises `IndexError`, or with `check=False` gives zeros.
    """
    features = _checks.tensor("features", features, _items.MOVABLE, "B, C, N")
    index = _checks.tensor("index", index, _checks.INTEGERS, "B, M")
    _checks.same_device(features=features, index=index)
    _checks.same_rows("index", index, features.shape[0], "features")
    return _gather_points(features, index, bool(check))


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.size = inputs[0].shape[2]
    ctx.save_for_backward(inputs[1])


def _gather_points_fake(features: Tensor, index: Tensor, check: bool) -> Tensor:
    return features.new_empty((*features.shape[:2], index.shape[1]))


def _gather_points_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
    return _sum_points(wide, ctx.saved_tensors[0], ctx.size).to(grad.dtype), None, None


@operator(_gather_points_fake, backward=_gather_points_backward, setup=_setup)
def _gather_points(features: Tensor, index: Tensor, check: bool) -> Tensor:
    _checks.rows("features, over the whole batch,", features.shape[0] * features.shape[2])
    columns = narrow_index(index, 0, features.shape[2], check)
    out = _gather_points_fake(features, index, check)
    if out.numel():
        native.gather_columns(_items.bits(features), columns, _items.bits(out))
    return out


def _sum_points_fake(src: Tensor, index: Tensor, size: int) -> Tensor:
    return src.new_empty((*src.shape[:2], size))


def _sum_points_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return _gather_points(grad, ctx.saved_tensors[0], False), None, None


@operator(_sum_points_fake, backward=_sum_points_backward, setup=_setup)
def _sum_points(src: Tensor, index: Tensor, size: int) -> Tensor:
    out = _sum_points_fake(src, index, size)
    if out.numel():
        native.sum_columns(src.contiguous(), narrow_index(index, 0, size, False), out)
    return out

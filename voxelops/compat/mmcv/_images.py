"""The image ops of fusion models, which are torchvision's and torch's."""

import importlib
from typing import Any

import torch
from torch import Tensor

from voxelops._ops.maps import Sizes
from voxelops._runtime import checks
from voxelops.compat._extension import Applied


def _torchvision(op: str) -> Any:
    try:
        return getattr(importlib.import_module("torchvision.ops"), op)
    except ImportError as error:
        raise ImportError(f"mmcv's {op} needs torchvision, or a compiled mmcv") from error


def roi_align(
    input: Tensor,
    rois: Tensor,
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = 0,
    pool_mode: str = "avg",
    aligned: bool = True,
) -> Tensor:
    checks.choice("pool_mode", pool_mode, ("avg", "max"))
    if pool_mode == "max":
        raise NotImplementedError("roi_align with pool_mode 'max' needs a compiled mmcv")
    options = output_size, spatial_scale, sampling_ratio, aligned
    pooled: Tensor = _torchvision("roi_align")(input, rois.to(input.dtype), *options)
    return pooled


def _flat_outside(offset: Tensor, kernel: torch.Size, *window: Sizes) -> Tensor:
    """A tap a whole pixel before the image has no slope in mmcv, where torchvision gives it one.

    Every padded border has such taps while the offsets are still zero.
    """
    names = ("stride", "padding", "dilation")
    sizes = [checks.integers(name, value, 2) for name, value in zip(names, window, strict=True)]
    ys, xs = (
        torch.arange(taps, device=offset.device)[:, None] * dilation
        + torch.arange(outputs, device=offset.device) * stride
        - padding
        for taps, outputs, stride, padding, dilation in zip(
            kernel, offset.shape[2:], *sizes, strict=True
        )
    )
    moves = offset.unflatten(1, (-1, *kernel, 2))
    dy, dx = moves.detach().unbind(4)
    outside = (dy + ys[:, None, :, None] <= -1) | (dx + xs[:, None] <= -1)
    return torch.where(outside.unsqueeze(4), moves.detach(), moves).flatten(1, 4)


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """The offsets' dtype decides. Both kinds of group follow from the shapes."""
    x, w, b, m = (None if t is None else t.to(offset.dtype) for t in (input, weight, bias, mask))
    if offset.requires_grad:
        offset = _flat_outside(offset, weight.shape[2:], stride, padding, dilation)
    out: Tensor = _torchvision("deform_conv2d")(x, offset, w, b, stride, padding, dilation, m)
    return out


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    if bias:
        raise ValueError(f"bias must be False, got {bias!r}")
    return modulated_deform_conv2d(input, offset, None, weight, None, stride, padding, dilation)


def _deformable_attention(
    value: Tensor, shapes: Tensor, _starts: Tensor, places: Tensor, weights: Tensor, _step: int
) -> Any:
    """mmcv has this in plain torch, and takes it only for CPU tensors."""
    peer = importlib.import_module("mmcv.ops.multi_scale_deform_attn")
    return peer.multi_scale_deformable_attn_pytorch(
        value, shapes.tolist(), places.type_as(value), weights.type_as(value)
    )


MultiScaleDeformableAttnFunction = Applied(_deformable_attention)

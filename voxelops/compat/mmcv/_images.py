"""The image ops of fusion models, which are torchvision's and torch's."""

import importlib
from typing import Any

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

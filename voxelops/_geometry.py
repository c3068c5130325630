"""The sizes of a convolution or pooling window, checked once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from voxelops import _checks

Sizes = int | Sequence[int]
MAX_KERNEL_VOLUME = 2**15


class Geometry(NamedTuple):
    """Each size has one entry for each axis. Equal geometries give equal maps on the same sites."""

    kind: str
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    output_padding: tuple[int, ...]

    def out_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """By torch's formulas for convolution and transposed convolution."""
        if self.kind == "submanifold":
            return tuple(shape)
        sizes = []
        for n, kernel, stride, padding, dilation, extra in zip(shape, *self[1:], strict=True):
            span = dilation * (kernel - 1) + 1
            if self.kind == "transposed":
                sizes.append((n - 1) * stride - 2 * padding + span + extra)
            else:
                sizes.append((n + 2 * padding - span) // stride + 1)
        if min(sizes) < 1 or max(sizes) > _checks.MAX_EXTENT:
            raise ValueError(
                f"the output shape must be from 1 to {_checks.MAX_EXTENT} on each axis, got "
                f"{tuple(sizes)} from spatial_shape {tuple(shape)}, kernel_size "
                f"{self.kernel_size}, stride {self.stride} and padding {self.padding}"
            )
        return tuple(sizes)


def geometry(
    ndim: int,
    kind: str,
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    output_padding: Sizes = 0,
) -> Geometry:
    _checks.choice("kind", kind, ("regular", "submanifold", "transposed"))
    kernel = _checks.integers("kernel_size", kernel_size, ndim, 1)
    strides = _checks.integers("stride", stride, ndim, 1)
    pads = _checks.integers("padding", padding, ndim)
    dilations = _checks.integers("dilation", dilation, ndim, 1)
    extra = _checks.integers("output_padding", output_padding, ndim)
    if math.prod(kernel) > MAX_KERNEL_VOLUME:
        raise ValueError(f"kernel_size may hold at most {MAX_KERNEL_VOLUME} offsets, got {kernel}")
    if kind != "transposed" and any(extra):
        raise ValueError(f"output_padding must be 0 for a {kind} map, got {extra}")
    if any(e >= max(s, d) for e, s, d in zip(extra, strides, dilations, strict=True)):
        raise ValueError(f"output_padding must be below the stride or the dilation, got {extra}")
    if kind == "submanifold":
        if any(size % 2 == 0 for size in kernel):
            raise ValueError(f"kernel_size must be odd for a submanifold map, got {kernel}")
        if max(strides) > 1:
            raise ValueError(f"stride must be 1 for a submanifold map, got {strides}")
        pads = (0,) * ndim
    return Geometry(kind, kernel, strides, pads, dilations, extra)


def spatial_shape(value: Sequence[int]) -> tuple[int, ...]:
    shape = _checks.integers("spatial_shape", value, None, 1)
    if not 1 <= len(shape) <= 4:
        raise ValueError(f"spatial_shape must have 1 to 4 entries, got {shape}")
    return shape

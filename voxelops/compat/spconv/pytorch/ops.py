"""Index pairs and output sizes."""

from collections.abc import Sequence

from torch import Tensor

from voxelops.compat._core import build_map, checked_coords, checked_shape
from voxelops.compat.spconv.core import ConvAlgo
from voxelops.compat.spconv.pytorch._window import spconv_geometry

Sizes = Sequence[int]


def get_conv_output_size(
    input_size: Sizes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> list[int]:
    """A kernel size of -1 covers its whole axis."""
    kernel = [n if k == -1 else k for n, k in zip(input_size, kernel_size, strict=True)]
    window = spconv_geometry(len(kernel), False, False, kernel, stride, padding, dilation, 0)
    sizes = zip(window.out_shape(input_size), kernel_size, strict=True)
    return [1 if k == -1 else size for size, k in sizes]


def get_deconv_output_size(
    input_size: Sizes,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
) -> list[int]:
    """The shape after a transposed convolution. As in spconv, the dilation does not count."""
    sizes = kernel_size, stride, padding, dilation, output_padding
    return list(spconv_geometry(len(input_size), False, True, *sizes).out_shape(input_size))


def get_indice_pairs(
    indices: Tensor,
    batch_size: int,
    spatial_shape: Sizes,
    algo: ConvAlgo,
    ksize: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    out_padding: Sizes,
    subm: bool = False,
    transpose: bool = False,
    num_out_act_bound: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output indices, [2, K, N] pairs and [K] counts. Every offset is counted."""
    shape = checked_shape(spatial_shape)
    window = spconv_geometry(
        len(shape), subm, transpose, ksize, stride, padding, dilation, out_padding
    )
    coords = checked_coords(indices, len(shape)).clone()
    map, _ = build_map(coords, shape, int(batch_size), window, True)
    return map.out_coords, *map.pairs()

"""Index pairs and output sizes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops.compat.spconv.core import ConvAlgo
from voxelops.compat.spconv.pytorch._masks import mask_splits, sorted_masks
from voxelops.compat.spconv.pytorch._window import spconv_geometry, spconv_map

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
    sizes = ksize, stride, padding, dilation, out_padding
    map = spconv_map(indices, batch_size, spatial_shape, subm, transpose, *sizes)
    return map.out_coords, *map.pairs()


def get_indice_pairs_implicit_gemm(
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
    is_train: bool = True,
    alloc: Any = None,
    timer: Any = None,
    num_out_act_bound: int = -1,
    direct_table: bool = True,
    do_sort: bool = True,
) -> tuple[Any, ...]:
    """The output indices, [K] counts, `pair_fwd` [K, M] and `pair_bwd` [K, N]; then lists, with an
    entry for each split, of the sorted masks forward and back, their orders, and the split's bits.
    """
    sizes = ksize, stride, padding, dilation, out_padding
    map = spconv_map(indices, batch_size, spatial_shape, subm, transpose, *sizes)
    forward = map.neighbors.contiguous()
    splits = mask_splits(len(forward), algo == ConvAlgo.MaskSplitImplicitGemm)
    masks, orders = sorted_masks(map, splits)
    back = sorted_masks(map.inverse(), splits) if is_train and not subm else ([], [])
    reverse = map.reverse.contiguous() if is_train else torch.Tensor()
    counts = (forward >= 0).sum(1, dtype=torch.int32)
    return map.out_coords, counts, forward, reverse, masks, back[0], orders, back[1], splits

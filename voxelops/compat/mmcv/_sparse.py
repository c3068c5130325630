"""mmcv's sparse functions, which pass index pairs from one call to the next."""

from typing import Any

import torch
from torch import Tensor

from voxelops import KernelMap
from voxelops._ops.conv import convolve, matmul_tf32
from voxelops._runtime import checks
from voxelops.compat._extension import Functions, gradients
from voxelops.compat.spconv.pytorch._window import max_from_zero, spconv_map

FUNCTIONS = Functions()


def _indice_pairs(
    indices: Tensor, batch_size: int, _out_shape: Any, shape: Any, *window: Any
) -> list[Tensor]:
    """The output indices, [K, 2, N] pairs and [K] counts."""
    *sizes, subm, transpose = window
    map = spconv_map(indices, batch_size, shape, bool(subm), bool(transpose), *sizes)
    pairs, counts = map.pairs()
    pairs = pairs.transpose(0, 1).contiguous()
    vars(pairs)["_maps"] = {False: map}
    return [map.out_coords, pairs, counts]


for _rank in (2, 3, 4):
    FUNCTIONS[f"get_indice_pairs_{_rank}d_forward"] = _indice_pairs
    # Not a gradient: it is the form that takes a spare grid.
    FUNCTIONS[f"get_indice_pairs_{_rank}d_backward"] = lambda at, _, *rest: _indice_pairs(at, *rest)


def _map(pairs: Tensor, counts: Tensor, inputs: int, outputs: int, inverse: bool) -> KernelMap:
    """Pairs carry their map, unless they are a copy or the caller's own."""
    maps: dict[bool, KernelMap] | None = vars(pairs).get("_maps")
    if maps is not None:
        if inverse not in maps:
            maps[inverse] = maps[False].inverse()
        return maps[inverse]
    pairs = checks.tensor("indice_pairs", pairs, (torch.int32,), "K, 2, N")
    source, target = (pairs.flip(1) if inverse else pairs).unbind(1)
    live = torch.arange(pairs.shape[2], device=pairs.device) < counts.to(pairs.device)[:, None]
    table = pairs.new_full((len(pairs), outputs), -1)
    table[live.nonzero()[:, 0], target[live]] = source[live]
    before, after = pairs.new_zeros(inputs, 2), pairs.new_zeros(outputs, 2)
    return KernelMap(table, before, [1], after, [1], len(pairs))


def indice_conv(
    features: Tensor,
    filters: Tensor,
    pairs: Tensor,
    counts: Tensor,
    outputs: int,
    inverse: bool = False,
    bias: Tensor | None = None,
) -> Tensor:
    """`filters` are [*kernel, Cin, Cout].

    Those past the offsets of `pairs` go unused. Cylinder3D's checkpoints depend on that: its layers
    share an `indice_key` across kernel sizes.
    """
    map = _map(pairs, counts, len(features), outputs, bool(inverse))
    sizes = filters.shape[-2], filters.shape[-1], 1
    used = filters.flatten(0, -3)[: len(pairs)]
    return convolve(features, used, bias, map, "kio", *sizes, matmul_tf32)


indice_subm_conv = indice_conv


def indice_inverse_conv(
    features: Tensor, filters: Tensor, pairs: Tensor, counts: Tensor, outputs: int
) -> Tensor:
    return indice_conv(features, filters, pairs, counts, outputs, True)


def indice_maxpool(features: Tensor, pairs: Tensor, counts: Tensor, outputs: int) -> Tensor:
    return max_from_zero(features, _map(pairs, counts, len(features), outputs, False))


FUNCTIONS["indice_maxpool_forward"] = torch.no_grad()(indice_maxpool)


@FUNCTIONS.add
def indice_conv_forward(*arguments: Any) -> Tensor:
    """The last says whether the map is submanifold."""
    return indice_conv(*arguments[:-1])


@FUNCTIONS.add
def fused_indice_conv_forward(x: Tensor, filters: Tensor, bias: Tensor, *links: Any) -> Tensor:
    pairs, counts, outputs, inverse, _subm = links
    return indice_conv(x, filters, pairs, counts, outputs, inverse, bias)


@FUNCTIONS.add
def indice_conv_backward(x: Tensor, filters: Tensor, grad: Tensor, *links: Any) -> Any:
    pairs, counts, inverse, _subm = links
    return gradients(
        lambda x, w: indice_conv(x, w, pairs, counts, len(grad), inverse), grad, x, filters
    )


@FUNCTIONS.add
def indice_maxpool_backward(
    x: Tensor, _out: Tensor, grad: Tensor, pairs: Tensor, counts: Tensor
) -> Tensor:
    return gradients(lambda x: indice_maxpool(x, pairs, counts, len(grad)), grad, x)[0]

"""spconv-triton on the simulated card, where counts take the place of its autotuner's clock."""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any

from spconv_triton.pytorch import ops
from spconv_triton.pytorch._impl import gemm, pair_kernels
from spconv_triton.pytorch.utils import PointToVoxel
from torch import Tensor

from benchmarks.counts.tally import Tally, count
from benchmarks.workloads import WORKLOADS

_GATHER, _WEIGHT = gemm._gather_gemm_kernel, gemm._dweight_masked_kernel
_CONFIGS = {_GATHER: _GATHER.configs, _WEIGHT: _WEIGHT.configs}
_best: dict[tuple[str, int], Any] = {}

for _kernel in vars(pair_kernels).values():
    if hasattr(_kernel, "configs"):
        _kernel.configs = _kernel.configs[:1]


def voxelize(scan: str) -> Callable[[], object]:
    work = WORKLOADS[scan]
    points, limits = work.points.cuda(), (work.max_voxels, work.max_points)
    grid = list(work.grid.voxel_size), list(work.grid.point_range)
    return partial(PointToVoxel(*grid, points.shape[1], *limits, points.device), points)


def kernel_map(scan: str, stride: int, train: bool = False) -> Callable[[], Any]:
    """It also sorts the rows by their masks, which is its plan."""
    coords, shape = WORKLOADS[scan].voxels().coords.cuda(), list(WORKLOADS[scan].grid.shape)
    window = [3] * 3, [stride] * 3, [1] * 3, [1] * 3, [0] * 3
    given = coords, 1, shape, ops.ConvAlgo.MaskImplicitGemm, *window
    return partial(ops.get_indice_pairs_implicit_gemm, *given, subm=stride == 1, is_train=train)


@functools.cache
def _pairs(scan: str) -> Any:
    return kernel_map(scan, 1, train=True)()


def _tile(config: Any) -> tuple[int, ...]:
    """Rows or pairs, two numbers of channels, and warps."""
    return *(n for name, n in config.kwargs.items() if name.startswith("BLOCK")), config.num_warps


def _candidates(kernel: Any, channels: int, tries: int) -> list[Any]:
    """Of the tiles that the layer fills, those with the most products for each warp and step."""
    tiles = {_tile(config): config for config in reversed(_CONFIGS[kernel])}
    fitting = [tile for tile in tiles if max(tile[1:3]) <= channels]
    fitting.sort(key=lambda tile: (-tile[0] * tile[1] * tile[2] / tile[3], tile))
    return [tiles[tile] for tile in fitting[:tries]]


def layer(
    scan: str, product: str, x: Tensor, weight: Tensor, tries: int
) -> tuple[Tensor, Tally, str]:
    """The result, counts and name of the tile with the fewest instructions.

    As with its autotuner, the first scan decides the tile for all others.
    """
    _, _, forward, backward, (masks,), _, (order,), *_ = _pairs(scan)
    matrices = weight.flatten(2).transpose(1, 2).contiguous()
    sorted_rows = {"pair_mask": masks[:, 0].contiguous(), "mask_argsort": order}
    kernel, call = {
        "forward": (
            _GATHER,
            partial(gemm.conv_forward, x, matrices, forward, len(x), **sorted_rows),
        ),
        "input gradient": (
            _GATHER,
            partial(gemm.conv_backward_input, x, matrices, backward, len(x)),
        ),
        "weight gradient": (
            _WEIGHT,
            partial(gemm.conv_backward_weight, x, x, forward, matrices.shape),
        ),
    }[product]
    if kernel is _WEIGHT and not hasattr(forward, "_spconv_triton_dw_sig"):
        kernel.configs, narrow = _candidates(kernel, 16, 1), x[:, :16].contiguous()
        gemm.conv_backward_weight(narrow, narrow, forward, (16, 27, 16))  # lists the pairs
    key, tallies, results = (product, x.shape[1]), {}, []
    for config in [_best[key]] if key in _best else _candidates(kernel, x.shape[1], tries):
        kernel.configs = [config]
        tallies[config] = count(lambda: results.append(call()))
    best = _best[key] = min(tallies, key=lambda config: tallies[config]["instructions"])
    result = results[-1].transpose(1, 2).reshape(weight.shape) if kernel is _WEIGHT else results[-1]
    return result, tallies[best], "×".join(map(str, _tile(best)[:3]))

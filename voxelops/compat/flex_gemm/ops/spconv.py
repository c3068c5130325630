"""Convolutions with [Cout, Kw, Kh, Kd, Cin] weights. A `neighbor_cache` is a `KernelMap`."""

from collections.abc import Sequence

from torch import Tensor

from voxelops import KernelMap, kernel_map
from voxelops._ops import lookup
from voxelops._ops.conv import convolve
from voxelops._ops.maps import Sizes, checked_coords, checked_features, geometry
from voxelops._runtime import checks


class Algorithm:
    """FlexGEMM's kernels. All mean voxelops' own."""

    EXPLICIT_GEMM = "explicit_gemm"
    IMPLICIT_GEMM = "implicit_gemm"
    IMPLICIT_GEMM_SPLITK = "implicit_gemm_splitk"
    MASKED_IMPLICIT_GEMM = "masked_implicit_gemm"
    MASKED_IMPLICIT_GEMM_SPLITK = "masked_implicit_gemm_splitk"


def set_algorithm(algorithm: str) -> None:
    """Changes nothing."""


def set_hashmap_ratio(ratio: float) -> None:
    """Changes nothing."""


def _kernel(weight: Tensor) -> tuple[int, ...]:
    return tuple(checks.tensor("weight", weight, checks.FLOATS, "Cout, Kw, Kh, Kd, Cin").shape[1:4])


def _convolve(feats: Tensor, weight: Tensor, bias: Tensor | None, map: KernelMap) -> Tensor:
    feats = checked_features(feats, map)
    if _kernel(weight) != map.kernel_size:
        raise ValueError(
            f"neighbor_cache must be of the kernel {_kernel(weight)}, got {map.kernel_size}"
        )
    return convolve(feats, weight, bias, map, "oki", weight.shape[4], weight.shape[0], 1)


def sparse_submanifold_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: KernelMap | None = None,
    dilation: Sizes = (1, 1, 1),
) -> tuple[Tensor, KernelMap]:
    """The features [N, Cout] at the same sites, and the cache for later calls on them."""
    if neighbor_cache is None:
        window = _kernel(weight), 1, 0, dilation
        neighbor_cache = kernel_map(
            coords, shape[-3:], *window, kind="submanifold", batch_size=shape[0]
        )
    return _convolve(feats, weight, bias, neighbor_cache), neighbor_cache


def sparse_conv3d(
    feats: Tensor,
    coords: Tensor,
    shape: Sequence[int],
    weight: Tensor,
    bias: Tensor | None = None,
    neighbor_cache: KernelMap | None = None,
    out_coords: Tensor | None = None,
    stride: Sizes = (1, 1, 1),
    padding: Sizes = (0, 0, 0),
    dilation: Sizes = (1, 1, 1),
) -> tuple[Tensor, Tensor, KernelMap]:
    """The features, their sites and the cache. The sites are `out_coords`, or all within reach."""
    map, window = neighbor_cache, (_kernel(weight), stride, padding, dilation)
    if map is None:
        map = kernel_map(coords, shape[-3:], *window, batch_size=shape[0])
        if out_coords is not None:
            sites = checked_coords(out_coords, 3, "out_coords").int()
            grid, kernel = map.in_shape, geometry(3, "regular", *window)
            table = lookup.map_onto(map.in_coords, grid, shape[0], sites, kernel)
            map = KernelMap(table.T, map.in_coords, grid, sites, map.out_shape, map.kernel_size)
    return _convolve(feats, weight, bias, map), map.out_coords.clone(), map

"""The reductions of `torch_scatter`. A group that nothing reaches gives 0.

TorchScript compiles these.
"""

import sys

import torch
from torch import Tensor

from voxelops.compat.torch_scatter import _rows
from voxelops.compat.torch_scatter import utils as utils
from voxelops.compat.torch_scatter.composite import (
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_softmax,
    scatter_std,
)

__all__ = [
    "gather_coo",
    "gather_csr",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]
__version__ = "2.1.2"

# Stored pickles name the functions by these modules.
sys.modules[f"{__name__}._scatter"] = sys.modules[f"{__name__}._segment"] = sys.modules[__name__]


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sums along `dim` by an index that broadcasts. They are added to `out`."""
    sums = _rows.reduced(src, index, dim, _rows.size_of(out, dim, dim_size), "sum")
    return sums if out is None else out.add_(sums)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """A group that nothing reaches gives 1."""
    products = _rows.reduced(src, index, dim, _rows.size_of(out, dim, dim_size), "mul")
    return products if out is None else out.mul_(products)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Whole numbers are floored. What `out` holds joins the sum, and not the count."""
    if out is None and src.is_floating_point():
        return _rows.reduced(src, index, dim, dim_size, "mean")
    sums = scatter_sum(src, index, dim, out, dim_size)
    divisors = _rows.counts(src, index, dim, sums.shape[dim]).clamp(min=1)
    return sums.div_(divisors, rounding_mode=None if sums.is_floating_point() else "floor")


def _extreme(
    reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> tuple[Tensor, Tensor]:
    best, winners = _rows.extremes(src, index, dim, _rows.size_of(out, dim, dim_size), reduce)
    if out is None:
        return best, winners
    lost = (winners == src.shape[dim]) | (out >= best if reduce == "max" else out <= best)
    return out.copy_(torch.where(lost, out, best)), winners.masked_fill(lost, src.shape[dim])


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The maxima, and the first place along `dim` that holds each, or that axis's length."""
    return _extreme("max", src, index, dim, out, dim_size)


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The minima, and their places as in `scatter_max`."""
    return _extreme("min", src, index, dim, out, dim_size)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """The values of the function that `reduce` names."""
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if out is not None and (reduce == "min" or reduce == "max"):
        return _extreme(reduce, src, index, dim, out, dim_size)[0]
    result = _rows.reduced(src, index, dim, _rows.size_of(out, dim, dim_size), reduce)
    if out is None:
        return result
    return out.mul_(result) if reduce == "mul" else out.add_(result)


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`scatter` along the last axis of `index`."""
    return scatter(src, index, index.ndim - 1, out, dim_size, reduce)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter_sum` along the last axis of `index`."""
    return scatter_sum(src, index, index.ndim - 1, out, dim_size)


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """`scatter_mean` along the last axis of `index`."""
    return scatter_mean(src, index, index.ndim - 1, out, dim_size)


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_min` along the last axis of `index`."""
    return scatter_min(src, index, index.ndim - 1, out, dim_size)


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """`scatter_max` along the last axis of `index`."""
    return scatter_max(src, index, index.ndim - 1, out, dim_size)


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """`src` at `index`, along the last axis of `index`."""
    return _into(out, _rows.gathered(src, index, index.ndim - 1, index.shape[-1]))


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the runs between the entries of `indptr`, along its last axis. They replace `out`."""
    return _into(out, _rows.reduced_runs(src, indptr, reduce))


def _extreme_runs(
    reduce: str, src: Tensor, indptr: Tensor, out: Tensor | None
) -> tuple[Tensor, Tensor]:
    dim, count = indptr.ndim - 1, max(indptr.shape[-1] - 1, 0)
    best, winners = _rows.extremes(src, _rows.runs(indptr, src.shape[dim]), dim, count + 2, reduce)
    best, winners = best.narrow(dim, 1, count), winners.narrow(dim, 1, count)
    return _into(out, best.contiguous()), winners.contiguous()


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sums, over the runs of `segment_csr`."""
    return segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The means, over the runs of `segment_csr`."""
    return segment_csr(src, indptr, out, "mean")


def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The minima and their places, over the runs of `segment_csr`."""
    return _extreme_runs("min", src, indptr, out)


def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The maxima and their places, over the runs of `segment_csr`."""
    return _extreme_runs("max", src, indptr, out)


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Each item of `src`, repeated over its run. Outside the runs are zeros, or what `out` held."""
    dim = indptr.ndim - 1
    length = _rows.last_end(indptr) if out is None else out.shape[dim]
    index, ends = _rows.runs(indptr, length), [0, 0] * (src.ndim - indptr.ndim) + [1, 1]
    result = _rows.gathered(torch.constant_pad_nd(src, ends), index, dim, length)
    if out is None:
        return result
    outside = (index == 0) | (index == indptr.shape[-1])
    outside = outside.view(list(index.shape) + [1] * (src.ndim - indptr.ndim))
    return out.copy_(torch.where(outside, out, result))


scatter_add, segment_add_coo, segment_add_csr = scatter_sum, segment_sum_coo, segment_sum_csr

"""Reductions over runs, and their adjoints. TorchScript compiles these."""

import torch
from torch import Tensor

from voxelops.compat.torch_scatter._rows import extremes, gathered, last_end, reduced_runs, runs
from voxelops.compat.torch_scatter._scatter import (
    scatter,
    scatter_max,
    scatter_mean,
    scatter_min,
    scatter_sum,
)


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
    return _into(out, gathered(src, index, index.ndim - 1, index.shape[-1]))


def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce the runs between the entries of `indptr`, along its last axis. They replace `out`."""
    return _into(out, reduced_runs(src, indptr, reduce))


def _extreme_runs(
    reduce: str, src: Tensor, indptr: Tensor, out: Tensor | None
) -> tuple[Tensor, Tensor]:
    dim, count = indptr.ndim - 1, max(indptr.shape[-1] - 1, 0)
    best, winners = extremes(src, runs(indptr, src.shape[dim]), dim, count + 2, reduce)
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
    length = last_end(indptr) if out is None else out.shape[dim]
    index, ends = runs(indptr, length), [0, 0] * (src.ndim - indptr.ndim) + [1, 1]
    result = gathered(torch.constant_pad_nd(src, ends), index, dim, length)
    if out is None:
        return result
    outside = (index == 0) | (index == indptr.shape[-1])
    outside = outside.view(list(index.shape) + [1] * (src.ndim - indptr.ndim))
    return out.copy_(torch.where(outside, out, result))

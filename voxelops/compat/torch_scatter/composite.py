"""`torch_scatter.composite`. TorchScript compiles these."""

import torch
from torch import Tensor

from voxelops.compat.torch_scatter._rows import gathered, reduced, softmax
from voxelops.compat.torch_scatter._scatter import counts, scatter_sum, size_of

__all__ = ["scatter_log_softmax", "scatter_logsumexp", "scatter_softmax", "scatter_std"]


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax over the elements along `dim` that share an index."""
    return softmax(src, index, dim, dim_size)


def _below_peaks(src: Tensor, index: Tensor, dim: int, size: int | None) -> tuple[Tensor, Tensor]:
    """`src` less its groups' maxima, and those. One that is not finite counts as 0."""
    if not src.is_floating_point():
        raise ValueError("src must hold floating point numbers")
    peaks = reduced(src.detach(), index, dim, size, "max").nan_to_num(0.0, 0.0, 0.0)
    return src - gathered(peaks, index, dim, src.shape[dim]), peaks


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`."""
    shifted, peaks = _below_peaks(src, index, dim, dim_size)
    totals = reduced(shifted.exp(), index, dim, peaks.shape[dim], "sum")
    return shifted - gathered((totals + eps).log(), index, dim, src.shape[dim])


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """What `out` holds joins its group. A group with nothing above -inf gives 0, or keeps that."""
    shifted, peaks = _below_peaks(src, index, dim, size_of(out, dim, dim_size))
    totals = reduced(shifted.exp(), index, dim, peaks.shape[dim], "sum")
    empty = totals == 0
    result = (totals + eps).masked_fill(empty, 1).log() + peaks
    if out is None:
        return result
    return out.copy_(torch.where(empty, out, torch.logaddexp(out.clone(), result)))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviations. `out` has the squared deviations added, and is not the result."""
    src = src if src.is_floating_point() else src.float()
    means = reduced(src, index, dim, size_of(out, dim, dim_size), "mean")
    steps = src - gathered(means, index, dim, src.shape[dim])
    squares = scatter_sum(steps * steps, index, dim, out, means.shape[dim])
    divisors = (counts(src, index, dim, means.shape[dim]) - int(unbiased)).clamp(min=1)
    wide = torch.promote_types(squares.dtype, torch.float32)
    return (squares / (divisors.to(wide) + 1e-6)).sqrt().to(squares.dtype)

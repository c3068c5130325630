"""Reductions by an index. TorchScript compiles these."""

import torch
from torch import Tensor

from voxelops.compat.torch_scatter._rows import extremes, reduced


def size_of(out: Tensor | None, dim: int, dim_size: int | None) -> int | None:
    return dim_size if out is None else out.shape[dim]


def counts(src: Tensor, index: Tensor, dim: int, size: int) -> Tensor:
    """How many items of `src` each item of a result has."""
    return reduced(torch.ones_like(src, dtype=torch.int64), index, dim, size, "sum")


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sums along `dim` by an index that broadcasts. They are added to `out`."""
    sums = reduced(src, index, dim, size_of(out, dim, dim_size), "sum")
    return sums if out is None else out.add_(sums)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """A group that nothing reaches gives 1."""
    products = reduced(src, index, dim, size_of(out, dim, dim_size), "mul")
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
        return reduced(src, index, dim, dim_size, "mean")
    sums = scatter_sum(src, index, dim, out, dim_size)
    divisors = counts(src, index, dim, sums.shape[dim]).clamp(min=1)
    return sums.div_(divisors, rounding_mode=None if sums.is_floating_point() else "floor")


def _extreme(
    reduce: str, src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> tuple[Tensor, Tensor]:
    best, winners = extremes(src, index, dim, size_of(out, dim, dim_size), reduce)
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
    result = reduced(src, index, dim, size_of(out, dim, dim_size), reduce)
    if out is None:
        return result
    return out.mul_(result) if reduce == "mul" else out.add_(result)

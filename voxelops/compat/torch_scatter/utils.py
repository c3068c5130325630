"""`torch_scatter.utils`."""

from torch import Tensor

__all__ = ["broadcast"]


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src` with the shape of `other`. A vector lies along `dim`, and more axes come first."""
    shape = [1] * (dim % other.ndim if src.ndim == 1 else 0) + list(src.shape)
    return src.view(shape + [1] * (other.ndim - len(shape))).expand_as(other)

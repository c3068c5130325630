"""Joining and converting MinkowskiEngine's tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops._runtime import checks
from voxelops.compat.MinkowskiEngine._rows import Rows, checked_rows
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor, TensorField
from voxelops.compat.MinkowskiEngine._window import MinkowskiModuleBase
from voxelops.sparse import OnChild


def _joined(tensors: Sequence[Any], join: Callable[[list[Tensor]], Tensor]) -> Any:
    if len(tensors) == 1 and isinstance(tensors[0], (list, tuple)):
        tensors = tensors[0]
    if not tensors:
        raise ValueError("sparse_tensors must hold at least one tensor, got none")
    first, *_ = checked = [checked_rows(x, Rows, "each tensor") for x in tensors]
    return first._like(join([first._aligned(x) for x in checked]))


def cat(*sparse_tensors: Any) -> Any:
    """The channels of tensors with one key, side by side."""
    return _joined(sparse_tensors, lambda parts: torch.cat(parts, 1))


def _sum(*sparse_tensors: Any) -> Any:
    """The sum of tensors with one key."""
    return _joined(sparse_tensors, lambda parts: functools.reduce(torch.add, parts))


def mean(*sparse_tensors: Any) -> Any:
    """The mean of tensors with one key."""
    return _joined(sparse_tensors, lambda parts: torch.stack(parts).mean(0))


def var(*sparse_tensors: Any) -> Any:
    """The biased variance of tensors with one key."""
    return _joined(sparse_tensors, lambda parts: torch.stack(parts).var(0, correction=0))


def dense_coordinates(shape: Sequence[int]) -> Tensor:
    """The coordinates of every cell of a [B, C, *extent] tensor, in its order."""
    return torch.cartesian_prod(*map(torch.arange, (shape[0], *shape[2:]))).int()


def to_sparse(
    x: Tensor, format: str | None = None, coordinates: Any = None, device: Any = None
) -> SparseTensor:
    """The cells at which any channel is not zero. `format`, such as "BXXC", places the channels."""
    x = checks.tensor("x", x)
    if format is not None and (len(format) != x.ndim or format[0] != "B" or format.count("C") != 1):
        raise ValueError(f"format must be {x.ndim} letters, B first and one C, got {format!r}")
    rows = x.movedim(format.index("C") if format else 1, -1)
    cells = (rows != 0).any(-1).nonzero()
    return SparseTensor(rows[cells.unbind(1)], cells, device=device)


def to_sparse_all(dense_tensor: Tensor, coordinates: Tensor | None = None) -> SparseTensor:
    """Every cell of a [B, C, *extent] tensor."""
    cells = dense_coordinates(dense_tensor.shape) if coordinates is None else coordinates
    features = dense_tensor.movedim(1, -1).flatten(0, -2)
    return SparseTensor(features, cells, device=dense_tensor.device)


class MinkowskiLinear(OnChild, MinkowskiModuleBase):
    """`torch.nn.Linear` on the features, kept as `linear`."""

    child_name = "linear"

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(in_features, out_features, bias)


class MinkowskiToFeature(MinkowskiModuleBase):
    """Gives the [N, C] features."""

    def forward(self, x: Rows) -> Tensor:
        return checked_rows(x, Rows).F


class MinkowskiToDenseTensor(MinkowskiModuleBase):
    """`SparseTensor.dense` as a layer."""

    def __init__(self, shape: Sequence[int] | None = None) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, input: SparseTensor) -> Tensor:
        return checked_rows(input, SparseTensor).dense(self.shape)[0]


class MinkowskiToSparseTensor(MinkowskiModuleBase):
    """Makes a sparse tensor of a field or a dense tensor.

    As in MinkowskiEngine, `remove_zeros` has an effect only if `coordinates` are given.
    """

    def __init__(self, remove_zeros: bool = True, coordinates: Tensor | None = None) -> None:
        super().__init__()
        self.remove_zeros, self.coordinates = remove_zeros, coordinates

    def forward(self, input: TensorField | Tensor) -> SparseTensor:
        if isinstance(input, TensorField):
            return input.sparse()
        if self.remove_zeros and self.coordinates is not None:
            return to_sparse(input)
        return to_sparse_all(checks.tensor("input", input), self.coordinates)


class MinkowskiStackCat(torch.nn.Sequential):
    """Runs each layer on the input, and joins their channels."""

    def forward(self, input: Any) -> Any:
        return cat([layer(input) for layer in self])


class MinkowskiStackMean(torch.nn.Sequential):
    """Runs each layer on the input, and averages the results."""

    def forward(self, input: Any) -> Any:
        return mean([layer(input) for layer in self])


class MinkowskiStackVar(torch.nn.Sequential):
    """Runs each layer on the input, and gives the results' biased variance."""

    def forward(self, input: Any) -> Any:
        return var([layer(input) for layer in self])


class MinkowskiStackSum(torch.nn.Sequential):
    """Runs each layer on the input, and adds the results."""

    def forward(self, input: Any) -> Any:
        return _sum([layer(input) for layer in self])

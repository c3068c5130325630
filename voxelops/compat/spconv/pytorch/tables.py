"""Layers that take or give a list of sparse tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from voxelops.compat.spconv.pytorch.core import SparseConvTensor
from voxelops.compat.spconv.pytorch.functional import sparse_add
from voxelops.compat.spconv.pytorch.modules import SparseModule


class _Table(SparseModule):
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size


def _aligned(tensors: Sequence[SparseConvTensor]) -> list[torch.Tensor]:
    sizes = {(x._features.shape[0], int(x.batch_size), *x.spatial_shape) for x in tensors}
    if len(sizes) != 1:
        raise ValueError(
            f"the inputs must agree in rows, batch size and shape, got {sorted(sizes)}; "
            "AddTableMisaligned adds tensors on different sites"
        )
    return [x._features for x in tensors]


def _result(tensors: Sequence[SparseConvTensor], features: torch.Tensor) -> SparseConvTensor:
    first = tensors[0].replace_feature(features)
    return functools.reduce(SparseConvTensor.joined, tensors[1:], first)


class JoinTable(_Table):
    """Puts the channels of tensors on the same rows side by side."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return _result(input, torch.cat(_aligned(input), 1))


class AddTable(_Table):
    """Adds tensors row by row."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        first, *others = _aligned(input)
        return _result(input, sum(others, first))


class AddTableMisaligned(_Table):
    """Adds tensors on the union of their sites."""

    def forward(self, input: Sequence[SparseConvTensor]) -> SparseConvTensor:
        return sparse_add(*input)


class ConcatTable(_Table):
    """Gives one input to each of its layers, and lists their results."""

    def forward(self, input: Any) -> list[Any]:
        return [module(input) for module in self._modules.values() if module is not None]

    def add(self, module: torch.nn.Module) -> "ConcatTable":
        self.add_module(str(len(self._modules)), module)
        return self

"""Layers that choose, unite or read sites, and those that spread a global pooling's result."""

import torch
from torch import Tensor

from voxelops import gather, scatter
from voxelops._runtime import checks
from voxelops.compat.MinkowskiEngine._enums import BroadcastMode
from voxelops.compat.MinkowskiEngine._rows import checked_rows
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor
from voxelops.compat.MinkowskiEngine._window import MinkowskiModuleBase


class MinkowskiPruning(MinkowskiModuleBase):
    """Keeps the rows at which a bool mask is set, in their order."""

    def forward(self, input: SparseTensor, mask: Tensor) -> SparseTensor:
        mask = checks.tensor("mask", mask, (torch.bool, torch.uint8), "N")
        checks.same_rows("mask", mask, checked_rows(input, SparseTensor).shape[0], "the input")
        rows = input._sites.kept_rows(mask.to(input.device, torch.bool))
        key = input._manager._add(input._sites.subset(rows), "pruned")
        return input._like(gather(input.F, rows, check=False), key)


class MinkowskiUnion(MinkowskiModuleBase):
    """The sum of tensors, on the union of their sites."""

    def forward(self, *inputs: SparseTensor) -> SparseTensor:
        if len(inputs) < 2:
            raise ValueError(f"inputs must be at least 2 tensors, got {len(inputs)}")
        first, *_ = [checked_rows(x, SparseTensor) for x in inputs]
        key, rows = first._manager._union([first._shared_key(x) for x in inputs])
        features, count = torch.cat([x.F for x in inputs]), first._manager.size(key)
        return first._like(scatter(features, rows, count, check=False), key)


class MinkowskiInterpolation(MinkowskiModuleBase):
    """`SparseTensor.features_at_coordinates` as a layer."""

    def __init__(self, return_kernel_map: bool = False, return_weights: bool = False) -> None:
        super().__init__()
        self.return_kernel_map, self.return_weights = return_kernel_map, return_weights

    def forward(self, input: SparseTensor, tfield: Tensor) -> object:
        features = checked_rows(input, SparseTensor).features_at_coordinates(tfield)
        if not (self.return_kernel_map or self.return_weights):
            return features
        *pairs, weights = input._manager.interpolation_map_weight(input._key, tfield)
        return features, *[tuple(pairs)] * self.return_kernel_map, *[weights] * self.return_weights


class MinkowskiBroadcast(MinkowskiModuleBase):
    """A global pooling's result at each site of its batch element."""

    def _combine(self, features: Tensor, spread: Tensor) -> Tensor:
        return spread

    def forward(self, input: SparseTensor, input_glob: SparseTensor) -> SparseTensor:
        batch = checked_rows(input, SparseTensor).batch_indices()
        spread = gather(checked_rows(input_glob, SparseTensor, "input_glob").F, batch)
        return input._like(self._combine(input.F, spread))


class MinkowskiBroadcastAddition(MinkowskiBroadcast):
    """Adds a global pooling's result to each site."""

    operation_type = BroadcastMode.ELEMENTWISE_ADDITON

    def _combine(self, features: Tensor, spread: Tensor) -> Tensor:
        return features + spread


class MinkowskiBroadcastMultiplication(MinkowskiBroadcast):
    """Multiplies each site by a global pooling's result."""

    operation_type = BroadcastMode.ELEMENTWISE_MULTIPLICATION

    def _combine(self, features: Tensor, spread: Tensor) -> Tensor:
        return features * spread


class MinkowskiBroadcastConcatenation(MinkowskiBroadcast):
    """Appends a global pooling's result to each site's channels."""

    def _combine(self, features: Tensor, spread: Tensor) -> Tensor:
        return torch.cat([features, spread], 1)

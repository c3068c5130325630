"""The containers."""

from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from voxelops.nn._training import Value, fuses, residual_parts, run_residual, run_sequence, unnested
from voxelops.sparse import SparseModule, SparseTensor, run_layer
from voxelops.sparse.modules import checked_input, run_layers


class SparseSequential(torch.nn.Sequential, SparseModule):
    """Runs layers in order. Plain torch layers, such as `BatchNorm1d`, see the [N, C] features.

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    model = voxelops.nn.SparseSequential(voxelops.nn.SubMConv3d(4, 16, 3), torch.nn.ReLU())
    model(x).features  # [512, 16]
    ```
    """

    writes_features: ClassVar[bool] = False
    """Whether a plain layer's result also replaces the features of the tensor that it got."""

    def forward(self, input: Any) -> Any:
        layers, in_place = self._modules.values(), self.writes_features
        if fuses(self, input):
            return run_sequence(unnested(layers, in_place), Value(input), in_place).x
        return run_layers(layers, input, in_place)


class Residual(SparseModule):
    """`body(x) + shortcut(x)`, where the shortcut defaults to `x` itself.

    Both are run as by `SparseSequential`, so a plain `Linear` serves as a shortcut.

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    block = voxelops.nn.Residual(voxelops.nn.SubMConv3d(4, 16, 3), torch.nn.Linear(4, 16))
    block(x).features  # [512, 16]
    ```
    """

    def __init__(self, body: torch.nn.Module, shortcut: torch.nn.Module | None = None) -> None:
        super().__init__()
        if not isinstance(body, torch.nn.Module):
            raise TypeError(f"body must be a Module, got {type(body).__name__}")
        if not isinstance(shortcut, torch.nn.Module | None):
            raise TypeError(f"shortcut must be a Module or None, got {type(shortcut).__name__}")
        self.body, self.shortcut = body, shortcut

    def forward(self, x: SparseTensor) -> SparseTensor:
        x = checked_input(x, SparseTensor, self)
        if fuses(self, x) and (parts := residual_parts([self.body], self.shortcut)):
            return cast(SparseTensor, run_residual(parts, Value(x)).x)
        y: SparseTensor = run_layer(self.body, x)
        skipped: SparseTensor = x if self.shortcut is None else run_layer(self.shortcut, x)
        return y + skipped


class ToDense(SparseModule):
    """`SparseTensor.dense` as a layer: it gives [batch_size, C, *spatial_shape]."""

    def forward(self, x: SparseTensor) -> Tensor:
        return checked_input(x, SparseTensor, self).dense()

"""What a trace may assume of counts that depend on the data. A run that differs then raises."""

import torch
from torch import Tensor

from voxelops._runtime import torch_private


def is_known(holds: bool) -> bool:
    """Whether a claim on sizes is true. A graph may not know them, and must not branch on them."""
    if not torch.compiler.is_compiling():
        return holds
    return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(holds))


def promise_batch(features: Tensor) -> None:
    """In training, torch's batch norm asks whether it has just one row, and refuses that."""
    if torch.compiler.is_compiling() and not is_known(features.shape[0] == 1):
        torch_private.promise(features.shape[0] != 1, lambda: "training needs more than one site")

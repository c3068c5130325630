"""What a trace may assume of counts that depend on the data. A run that differs then raises."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from voxelops._runtime import torch_private

_assumes_rows = False


def is_known(holds: bool) -> bool:
    """Whether a claim on sizes is true. A graph may not know them, and must not branch on them."""
    if not torch.compiler.is_compiling():
        return holds
    return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(holds))


def promise_batch(features: Tensor) -> None:
    """In training, torch's batch norm asks whether it has just one row, and refuses that."""
    if torch.compiler.is_compiling() and not is_known(features.shape[0] == 1):
        torch_private.promise(features.shape[0] != 1, lambda: "training needs more than one site")


def promise_rows(features: Tensor) -> None:
    if _assumes_rows and isinstance(features, Tensor) and not is_known(features.shape[0] < 1):
        torch_private.promise(features.shape[0] >= 1, lambda: "the graph needs an active site")


@contextlib.contextmanager
def assuming_rows(assume: bool) -> Iterator[None]:
    """For a model that branches on having no sites."""
    global _assumes_rows
    _assumes_rows = assume
    try:
        yield
    finally:
        _assumes_rows = False

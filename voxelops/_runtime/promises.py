"""torch's batch norm branches on having no rows, or one in training, and a graph cannot."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from voxelops._runtime import torch_private

_enabled = True


def is_known(holds: bool) -> bool:
    """Whether a claim on sizes is true. A graph may not know them, and must not branch on them."""
    if not torch.compiler.is_compiling():
        return holds
    return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(holds))


def promise_rows(features: Tensor, least: int) -> None:
    """Let a trace assume this many rows, unless it knows of fewer. A run with fewer then raises."""
    if _enabled and not is_known(features.shape[0] < least):
        torch_private.promise(
            features.shape[0] >= least, lambda: "the graph needs more active sites"
        )


@contextlib.contextmanager
def withheld() -> Iterator[None]:
    """For a tracer that has its own way round the batch norm."""
    global _enabled
    _enabled = False
    try:
        yield
    finally:
        _enabled = True

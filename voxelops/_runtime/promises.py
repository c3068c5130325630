"""torch's batch norm branches on having no rows, or one in training, and a graph cannot."""

import contextlib
from collections.abc import Iterator

from torch import Tensor

from voxelops._runtime import torch_private

_enabled = True


def promise_rows(features: Tensor, least: int) -> None:
    """Let a trace assume this many rows. The graph then raises if a run has fewer."""
    if _enabled:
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

"""torch's batch norm branches on having no rows, and a graph cannot.

A model calls it on plain tensors, in a trace that its user starts, so the only place to step in is
torch's table of decompositions. The entry is made when a trace first meets one of our ops.
"""

import weakref
from typing import Any

import torch
from torch import Tensor

from voxelops._runtime import torch_private

_traces: weakref.WeakSet[Any] = weakref.WeakSet()


def take_no_rows(fake: Any) -> None:
    """From here on, in the trace of this fake tensor. Any other keeps torch's own batch norm."""
    if (sizes := getattr(getattr(fake, "fake_mode", None), "shape_env", None)) is not None:
        _traces.add(sizes)
        torch_private.decompose_in_traces(torch.ops.aten.batch_norm.default, _traced)


def normalized(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float
) -> Tensor:
    """By given statistics."""
    wide = torch.promote_types(x.dtype, torch.float32)
    scale = (variance.to(wide) + eps).rsqrt() * (1 if weight is None else weight)
    y = (x.movedim(1, -1) - mean.to(wide)) * scale
    return (y if bias is None else y + bias).movedim(-1, 1).to(x.dtype)


def _traced(theirs: Any, x: Tensor, *rest: Any) -> Any:
    size = getattr(x.numel(), "node", None)
    if size is None or size.has_hint() or size.shape_env not in _traces:
        return theirs(x, *rest)
    weight, bias, mean, variance, training, momentum, eps, _ = rest
    if not training:
        return normalized(x, weight, bias, mean, variance, eps)
    # torch's own kernel, for its bits. No rows become two, whose statistics are not kept.
    count = x.shape[0]
    rows = torch.cat([x, x.new_zeros(2 - 2 * torch.sym_min(count, 1), *x.shape[1:])])
    torch_private.promise(rows.shape[0] >= 2)
    kept = [running for running in (mean, variance) if running is not None]
    updated: Any = [running.clone() for running in kept] or [None, None]
    new_mean, new_variance = updated
    out = torch.native_batch_norm(rows, weight, bias, new_mean, new_variance, True, momentum, eps)
    for running, now in zip(kept, updated, strict=False):
        running.copy_(torch.where(torch.full((), count, device=x.device) > 0, now, running))
    return out[0].index_select(0, torch.arange(count, device=x.device))

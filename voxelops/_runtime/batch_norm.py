"""torch's batch norm branches on having no rows, and a graph cannot. Traces get this one."""

from typing import Any

import torch
from torch import Tensor

from voxelops._runtime import torch_private

BATCH_STATISTICS = (
    "a tensor with a capacity needs batch norms in eval mode with running statistics, since its "
    "padding would enter those of the batch"
)


def normalized(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float
) -> Tensor:
    """By given statistics."""
    wide = torch.promote_types(x.dtype, torch.float32)
    scale = (variance.to(wide) + eps).rsqrt() * (1 if weight is None else weight)
    y = (x.movedim(1, -1) - mean.to(wide)) * scale
    return (y if bias is None else y + bias).movedim(-1, 1).to(x.dtype)


def _traced(x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Any:
    training, momentum, eps, _ = options
    if not torch_private.depends_on_data(x.numel()):
        if training and x.ndim == 2 and torch_private.is_marked_trace():  # by `padded`
            raise ValueError(BATCH_STATISTICS)
        return torch_private.composite(_OP, x, weight, bias, mean, variance, *options)
    if not training:
        return normalized(x, weight, bias, mean, variance, eps)
    # torch's own kernel, for its bits. No rows become two, whose statistics are not kept.
    count = x.shape[0]
    rows = torch.cat([x, x.new_zeros(2 - 2 * torch.sym_min(count, 1), *x.shape[1:])])
    torch_private.promise(rows.shape[0] >= 2)
    kept = [running for running in (mean, variance) if running is not None]
    updated: Any = [running.clone() for running in kept] or [None, None]
    out = torch.native_batch_norm(rows, weight, bias, updated[0], updated[1], True, momentum, eps)[
        0
    ]
    for running, now in zip(kept, updated, strict=False):
        running.copy_(torch.where(torch.full((), count, device=x.device) > 0, now, running))
    return out.index_select(0, torch.arange(count, device=x.device))


_OP = torch.ops.aten.batch_norm.default
torch_private.decompose_in_traces(_OP, _traced)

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
    if training:
        kept, axes = (mean, variance), [0, *range(2, x.ndim)]
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        count = wide.new_full((), x.numel() // x.shape[1])
        mean = wide.sum(axes) / count.clamp(min=1)
        variance = (wide.movedim(1, -1) - mean).square().movedim(-1, 1).sum(axes) / count.clamp(
            min=1
        )
        unbiased = variance * count / (count - 1).clamp(min=1)
        for running, now in zip(kept, (mean, unbiased), strict=True):
            if running is not None:
                running.add_((now.detach() - running) * momentum * (count > 0))
    return normalized(x, weight, bias, mean, variance, eps)


_OP = torch.ops.aten.batch_norm.default
torch_private.decompose_in_traces(_OP, _traced)

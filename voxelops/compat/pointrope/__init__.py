"""LitePT's `pointrope` extension: rotary position embedding along three axes."""

import torch
from torch import Tensor

__all__ = ["pointrope"]


@torch.no_grad()
def pointrope(tokens: Tensor, positions: Tensor, base: float, fwd: float) -> None:
    """Rotate [B, N, heads, 6 * Q] `tokens` in place by their [B, N, 3] `positions`.

    Each axis has a third of the channels, whose two halves are paired. Pair i turns by
    `fwd * position / base ** (i / Q)`, so the caller gets the gradient by negating `fwd`.
    """
    if tokens.ndim != 4 or tokens.shape[3] % 6 or positions.shape != (*tokens.shape[:2], 3):
        raise ValueError(
            "tokens must be [B, N, heads, a multiple of 6] and positions [B, N, 3], "
            f"got {list(tokens.shape)} and {list(positions.shape)}"
        )
    pairs, dtype = tokens.shape[3] // 6, torch.promote_types(tokens.dtype, torch.float32)
    steps = torch.arange(pairs, dtype=dtype, device=tokens.device) / pairs
    angles = positions[:, :, None, :, None] * (fwd / base**steps)
    cos, sin = angles.cos(), angles.sin()
    u, v = tokens.unflatten(3, (3, 2, pairs)).unbind(4)
    tokens.copy_(torch.stack([u * cos - v * sin, v * cos + u * sin], 4).flatten(3))

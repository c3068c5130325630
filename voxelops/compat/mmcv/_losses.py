"""Focal losses. mmdetection takes these for CUDA tensors."""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from voxelops._runtime import checks


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """[N, C] losses. A target that is no class is background, which `weight` leaves as it is."""
    logits, hit = _checked(input, target, weight, reduction)
    margin = torch.where(hit, logits, -logits)
    loss = -torch.exp(gamma * logsigmoid(-margin)) * logsigmoid(margin)
    loss = torch.where(hit, alpha * loss, (1 - alpha) * loss)
    if weight is not None:
        loss = loss * torch.where(hit.any(1), (hit * weight).sum(1), 1)[:, None]
    return _reduced(loss, reduction).to(input.dtype)


def softmax_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """[N] losses. A target that is no class costs nothing."""
    logits, hit = _checked(input, target, weight, reduction)
    log_p = torch.where(hit, logits.log_softmax(1), 0).sum(1)
    miss = (-torch.expm1(log_p)).clamp(min=torch.finfo(log_p.dtype).tiny)
    loss = -alpha * miss**gamma * log_p
    if weight is not None:
        loss = loss * (hit * weight).sum(1)
    return _reduced(loss, reduction).to(input.dtype)


def _checked(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str
) -> tuple[Tensor, Tensor]:
    """The logits in at least float32, and whether each is its row's class."""
    input = checks.tensor("input", input, checks.FLOATS, "N, C")
    target = checks.tensor("target", target, checks.INTEGERS, "N")
    checks.same_rows("target", target, input.shape[0], "input")
    if weight is not None:
        weight = checks.tensor("weight", weight, checks.FLOATS, "C")
        checks.same_rows("weight", weight, input.shape[1], "the classes of input")
    checks.choice("reduction", reduction, ("none", "mean", "sum"))
    hit = target[:, None] == torch.arange(input.shape[1], device=input.device)
    return input.to(torch.promote_types(input.dtype, torch.float32)), hit


def _reduced(loss: Tensor, reduction: str) -> Tensor:
    """The mean is over rows."""
    if reduction == "none":
        return loss
    return loss.sum() / loss.shape[0] if reduction == "mean" else loss.sum()

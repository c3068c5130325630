"""Patches for mmdetection's own modules, where they would raise."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor


def _one_hot(target: Tensor, num_classes: int) -> Tensor:
    classes = target.masked_fill(target == -1, num_classes - 1)
    return torch.nn.functional.one_hot(classes, num_classes)


def negative_background(module: Any) -> None:
    """FCAF3D marks background by -1, which only the CUDA branch of the focal loss takes."""
    module.F = SimpleNamespace(**vars(module.F) | {"one_hot": _one_hot})

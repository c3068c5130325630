"""Stand-ins for two names in mmdetection's and mmdetection3d's modules, without which a model
cannot train. Neither changes a result."""

import importlib
from typing import Any

import torch
from torch import Tensor


def _copied(_layer: Any, _inputs: Any, result: Tensor) -> Tensor:
    return result.clone()


def ConvModule(*args: Any, **kwargs: Any) -> Any:
    """H3DNet's head adds in place to a ReLU's result, which autograd needs. It gets a copy."""
    layer = importlib.import_module("mmcv.cnn").ConvModule(*args, **kwargs)
    if not layer.inplace:  # only the layers that refine boxes
        layer.register_forward_hook(_copied)
    return layer


class _Functional:
    """The focal loss's `torch.nn.functional`. FCAF3D marks background by -1, as only CUDA may."""

    def __getattr__(self, name: str) -> Any:
        return getattr(torch.nn.functional, name)

    @staticmethod
    def one_hot(target: Tensor, num_classes: int) -> Tensor:
        """The last class is background."""
        classes = target.masked_fill(target == -1, num_classes - 1)
        return torch.nn.functional.one_hot(classes, num_classes)


F = _Functional()

"""Stand-ins for names in the zoos' own modules, which would otherwise raise. No result changes."""

import importlib
from types import ModuleType
from typing import Any

import numpy
import torch
from torch import Tensor


class _Amended:
    """A module as one importer sees it, with some names added or replaced."""

    def __init__(self, module: ModuleType, **names: Any) -> None:
        self._module = module
        vars(self).update(names)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_module"), name)


def _one_hot(target: Tensor, num_classes: int) -> Tensor:
    """FCAF3D marks background by -1, which only the CUDA branch of the focal loss takes."""
    classes = target.masked_fill(target == -1, num_classes - 1)
    return torch.nn.functional.one_hot(classes, num_classes)


F = _Amended(torch.nn.functional, one_hot=_one_hot)
# OpenPCDet uses the aliases that NumPy 1.24 removed.
np = _Amended(numpy, int=int, float=float)


def _copied(_layer: Any, _inputs: Any, result: Tensor) -> Tensor:
    return result.clone()


def ConvModule(*args: Any, **kwargs: Any) -> Any:
    """H3DNet's head adds in place to a ReLU's result, which autograd needs. It gets a copy."""
    layer = importlib.import_module("mmcv.cnn").ConvModule(*args, **kwargs)
    if not layer.inplace:  # only the layers that refine boxes
        layer.register_forward_hook(_copied)
    return layer

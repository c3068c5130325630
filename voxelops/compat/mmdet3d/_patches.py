"""Patches for mmdetection3d's own modules, where they would raise."""

import functools
from types import SimpleNamespace
from typing import Any

from torch import Tensor


def _copied(_layer: Any, _inputs: Any, result: Tensor) -> Tensor:
    return result.clone()


def copy_refinements(module: Any) -> None:
    """H3DNet's head adds in place to a ReLU's result, which autograd needs. It gets a copy."""
    original = module.ConvModule

    def conv_module(*args: Any, **kwargs: Any) -> Any:
        layer = original(*args, **kwargs)
        if not layer.inplace:  # only the layers that refine boxes
            layer.register_forward_hook(_copied)
        return layer

    module.ConvModule = conv_module


def hash_batch_last(module: Any) -> None:
    """SPVCNN is for torchsparse 1.4, which the coordinates of a single scan may not show."""
    sphash = functools.partial(module.F.sphash, version="1.4")
    module.F = SimpleNamespace(**vars(module.F) | {"sphash": sphash})

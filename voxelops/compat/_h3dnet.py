"""H3DNet's head adds in place to a ReLU's result, which autograd needs. It gets a copy instead."""

import importlib
from typing import Any


def _copied(_layer: Any, _inputs: Any, result: Any) -> Any:
    return result.clone()


def ConvModule(*args: Any, **kwargs: Any) -> Any:
    layer = importlib.import_module("mmcv.cnn").ConvModule(*args, **kwargs)
    if not layer.inplace:  # only the layers that refine boxes
        layer.register_forward_hook(_copied)
    return layer

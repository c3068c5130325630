"""The features of a tensor with a capacity, as callers get them."""

from typing import Any

import torch
from torch import Tensor

from voxelops._runtime import torch_private
from voxelops._runtime.batch_norm import BATCH_STATISTICS


class Padded(Tensor):
    """Its last rows are padding, and so are those of what is computed from it row by row."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.nn.functional.batch_norm and kwargs["training"]:
            raise ValueError(BATCH_STATISTICS)
        rows: list[int] = []
        with torch_private.without_subclasses():
            if func in (Tensor.__reduce_ex__, Tensor.__deepcopy__, Tensor.__repr__):
                return func(plain(args[0]), *args[1:], **kwargs)
            out = func(*_own(args, rows), **{key: _own(one, rows) for key, one in kwargs.items()})
        picks_rows = func is Tensor.__getitem__ and type(args[1]) is not tuple
        is_rows = type(out) is Tensor and out.ndim > 1 and out.shape[0] in rows
        return out.as_subclass(cls) if is_rows and not picks_rows else out


def padded(features: Tensor) -> Tensor:
    if torch.compiler.is_compiling():
        torch_private.mark_trace()
    elif type(features) is Tensor:
        vars(out := features.as_subclass(Padded))["own"] = features
        return out
    return features


def plain(features: Tensor) -> Tensor:
    if type(features) is not Padded:
        return features
    return vars(features)["own"] if "own" in vars(features) else features.as_subclass(Tensor)


def _own(value: Any, rows: list[int]) -> Any:
    """A sparse tensor's very features, for `requires_grad_` and `grad`. Notes the rows' counts."""
    if type(value) is Padded:
        rows.append(value.shape[0])
        return vars(value).get("own", value)
    return type(value)(_own(one, rows) for one in value) if type(value) in (list, tuple) else value

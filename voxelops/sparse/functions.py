"""torch's functions on a `SparseTensor`, through which plain torch layers take one too."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from voxelops._runtime.promises import promise_batch
from voxelops.sparse.features import SparseFeatures

_ROW_BY_ROW_NAMES = """abs alpha_dropout celu clamp clone detach dropout elu exp gelu glu group_norm
    hardshrink hardsigmoid hardswish hardtanh layer_norm leaky_relu linear log logsigmoid mish neg
    prelu relu relu6 relu_ rms_norm rrelu selu sigmoid silu softplus softshrink softsign sqrt square
    tanh tanhshrink threshold"""
_ROW_BY_ROW = {
    getattr(module, name)
    for module in (torch, functional)
    for name in _ROW_BY_ROW_NAMES.split()
    if hasattr(module, name)
}
_ALONG_CHANNELS = {torch.softmax, torch.log_softmax, functional.softmax, functional.log_softmax}


def _batch_norm(x: SparseFeatures, *args: Any, **named: Any) -> SparseFeatures:
    if args[4] if len(args) > 4 else named.get("training"):
        promise_batch(x._features)
    return x.with_features(functional.batch_norm(x.features, *args, **named))


def _operator(name: str, a: Any, b: Any) -> Any:
    if isinstance(a, SparseFeatures):
        return getattr(a, f"__{name}__")(b)
    return getattr(b, f"__r{name}__")(a)


# `torch.compile` comes here, and not to the operators, if the other operand is a tensor.
_OPERATORS = {"add": "add", "sub": "sub", "mul": "mul", "div": "truediv", "truediv": "truediv"}

WHOLE: dict[Any, Callable[..., Any]] = {functional.batch_norm: _batch_norm}
"""The functions that take the whole tensor."""


def torch_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name = function.__name__
    if len(args) == 2 and not kwargs:
        for known, operator in _OPERATORS.items():
            if name in (known, f"__{known}__", f"__i{known}__"):
                return _operator(operator, args[0], args[1])
            if name == f"__r{known}__":
                return _operator(operator, args[1], args[0])
    if function in WHOLE:
        return WHOLE[function](*args, **kwargs)
    along_channels = function in _ALONG_CHANNELS and kwargs.get("dim", args[-1]) in (1, -1, None)
    if args and isinstance(args[0], SparseFeatures) and (function in _ROW_BY_ROW or along_channels):
        return args[0].with_features(function(args[0]._features, *args[1:], **kwargs))
    raise TypeError(
        f"{name} does not take a SparseTensor. Call it on x.features, and put a "
        "result for each row back with x.with_features(result), or call it on x.dense()"
    )

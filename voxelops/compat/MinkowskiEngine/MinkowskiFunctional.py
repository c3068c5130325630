"""The functions of `torch.nn.functional` that keep their input's rows, on its features."""

from typing import Any

import torch

from voxelops.compat.MinkowskiEngine._rows import Rows, checked_rows

_NAMES = """alpha_dropout batch_norm celu dropout elu gelu glu gumbel_softmax hardshrink hardsigmoid
    hardswish hardtanh leaky_relu linear log_softmax logsigmoid normalize prelu relu relu6 rrelu
    selu sigmoid silu softmax softmin softplus softshrink softsign tanh tanhshrink threshold"""
__all__ = _NAMES.split()


def _on_features(name: str) -> Any:
    function = getattr(torch.nn.functional, name)

    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        return checked_rows(input, Rows)._like(function(input.F, *args, **kwargs))

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"`torch.nn.functional.{name}` on the features."
    return call


globals().update({name: _on_features(name) for name in __all__})

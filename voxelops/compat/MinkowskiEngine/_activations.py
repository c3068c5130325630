"""Activations and dropout. Each keeps its torch layer as `module`."""

from typing import Any, ClassVar

import torch

from voxelops.compat.MinkowskiEngine._window import MinkowskiModuleBase
from voxelops.sparse import OnChild

_NAMES = """AlphaDropout CELU Dropout ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU
    LogSigmoid LogSoftmax PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmin Softplus
    Softshrink Softsign Tanh Tanhshrink Threshold"""


class _Activation(OnChild, MinkowskiModuleBase):
    MODULE: ClassVar[type[torch.nn.Module]]
    child_name = "module"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)


def _activation(name: str) -> Any:
    members = {"MODULE": getattr(torch.nn, name), "__doc__": f"`torch.nn.{name}` on the features."}
    return type(f"Minkowski{name}", (_Activation,), members)


ACTIVATIONS = {f"Minkowski{name}": _activation(name) for name in _NAMES.split()}

"""Activations and dropout. Each keeps its torch layer as `module`."""

from typing import Any, ClassVar

import torch

from voxelops.compat.MinkowskiEngine._manager import named
from voxelops.compat.MinkowskiEngine._rows import Rows, checked_rows
from voxelops.compat.MinkowskiEngine._window import MinkowskiModuleBase


class _Activation(MinkowskiModuleBase):
    MODULE: ClassVar[type[torch.nn.Module]]
    _only_runs = "module"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)

    def forward(self, input: Any) -> Any:
        return checked_rows(input, Rows)._like(self.module(input.F))


@named
class MinkowskiAlphaDropout(_Activation):
    """`torch.nn.AlphaDropout` on the features."""

    MODULE = torch.nn.AlphaDropout


@named
class MinkowskiCELU(_Activation):
    """`torch.nn.CELU` on the features."""

    MODULE = torch.nn.CELU


@named
class MinkowskiDropout(_Activation):
    """`torch.nn.Dropout` on the features."""

    MODULE = torch.nn.Dropout


@named
class MinkowskiELU(_Activation):
    """`torch.nn.ELU` on the features."""

    MODULE = torch.nn.ELU


@named
class MinkowskiGELU(_Activation):
    """`torch.nn.GELU` on the features."""

    MODULE = torch.nn.GELU


@named
class MinkowskiHardshrink(_Activation):
    """`torch.nn.Hardshrink` on the features."""

    MODULE = torch.nn.Hardshrink


@named
class MinkowskiHardsigmoid(_Activation):
    """`torch.nn.Hardsigmoid` on the features."""

    MODULE = torch.nn.Hardsigmoid


@named
class MinkowskiHardswish(_Activation):
    """`torch.nn.Hardswish` on the features."""

    MODULE = torch.nn.Hardswish


@named
class MinkowskiHardtanh(_Activation):
    """`torch.nn.Hardtanh` on the features."""

    MODULE = torch.nn.Hardtanh


@named
class MinkowskiLeakyReLU(_Activation):
    """`torch.nn.LeakyReLU` on the features."""

    MODULE = torch.nn.LeakyReLU


@named
class MinkowskiLogSigmoid(_Activation):
    """`torch.nn.LogSigmoid` on the features."""

    MODULE = torch.nn.LogSigmoid


@named
class MinkowskiLogSoftmax(_Activation):
    """`torch.nn.LogSoftmax` on the features."""

    MODULE = torch.nn.LogSoftmax


@named
class MinkowskiPReLU(_Activation):
    """`torch.nn.PReLU` on the features."""

    MODULE = torch.nn.PReLU


@named
class MinkowskiRReLU(_Activation):
    """`torch.nn.RReLU` on the features."""

    MODULE = torch.nn.RReLU


@named
class MinkowskiReLU(_Activation):
    """`torch.nn.ReLU` on the features."""

    MODULE = torch.nn.ReLU


@named
class MinkowskiReLU6(_Activation):
    """`torch.nn.ReLU6` on the features."""

    MODULE = torch.nn.ReLU6


@named
class MinkowskiSELU(_Activation):
    """`torch.nn.SELU` on the features."""

    MODULE = torch.nn.SELU


@named
class MinkowskiSiLU(_Activation):
    """`torch.nn.SiLU` on the features."""

    MODULE = torch.nn.SiLU


@named
class MinkowskiSigmoid(_Activation):
    """`torch.nn.Sigmoid` on the features."""

    MODULE = torch.nn.Sigmoid


@named
class MinkowskiSoftmax(_Activation):
    """`torch.nn.Softmax` on the features."""

    MODULE = torch.nn.Softmax


@named
class MinkowskiSoftmin(_Activation):
    """`torch.nn.Softmin` on the features."""

    MODULE = torch.nn.Softmin


@named
class MinkowskiSoftplus(_Activation):
    """`torch.nn.Softplus` on the features."""

    MODULE = torch.nn.Softplus


@named
class MinkowskiSoftshrink(_Activation):
    """`torch.nn.Softshrink` on the features."""

    MODULE = torch.nn.Softshrink


@named
class MinkowskiSoftsign(_Activation):
    """`torch.nn.Softsign` on the features."""

    MODULE = torch.nn.Softsign


@named
class MinkowskiTanh(_Activation):
    """`torch.nn.Tanh` on the features."""

    MODULE = torch.nn.Tanh


@named
class MinkowskiTanhshrink(_Activation):
    """`torch.nn.Tanhshrink` on the features."""

    MODULE = torch.nn.Tanhshrink


@named
class MinkowskiThreshold(_Activation):
    """`torch.nn.Threshold` on the features."""

    MODULE = torch.nn.Threshold


ACTIVATIONS = {layer.__name__: layer for layer in _Activation.__subclasses__()}

"""Activations, dropout and normalisation, which leave the sites as they are."""

from typing import Any, ClassVar

import torch

from voxelops._runtime import checks
from voxelops.compat.MinkowskiEngine._rows import checked_rows
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor
from voxelops.compat.MinkowskiEngine._window import MinkowskiModuleBase
from voxelops.nn._norm import group_norm
from voxelops.sparse import OnChild

_NAMES = """AlphaDropout CELU Dropout ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU
    LogSigmoid LogSoftmax PReLU RReLU ReLU ReLU6 SELU SiLU Sigmoid Softmax Softmin Softplus
    Softshrink Softsign Tanh Tanhshrink Threshold"""


class _Activation(OnChild, MinkowskiModuleBase):
    """Keeps its torch layer as `module`."""

    MODULE: ClassVar[type[torch.nn.Module]]
    child_name = "module"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.module = self.MODULE(*args, **kwargs)


def _activation(name: str) -> Any:
    members = {"MODULE": getattr(torch.nn, name), "__doc__": f"`torch.nn.{name}` on the features."}
    return type(f"Minkowski{name}", (_Activation,), members)


ACTIVATIONS = {f"Minkowski{name}": _activation(name) for name in _NAMES.split()}


class MinkowskiBatchNorm(OnChild, MinkowskiModuleBase):
    """`torch.nn.BatchNorm1d` on the features, kept as `bn`."""

    bn: Any
    child_name = "bn"

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.bn = torch.nn.BatchNorm1d(num_features, eps, momentum, affine, track_running_stats)


class MinkowskiSyncBatchNorm(MinkowskiBatchNorm):
    """`torch.nn.SyncBatchNorm` on the features, kept as `bn`."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats)
        self.bn = torch.nn.SyncBatchNorm.convert_sync_batchnorm(self.bn, process_group)

    @classmethod
    def convert_sync_batchnorm(
        cls, module: torch.nn.Module, process_group: Any = None
    ) -> torch.nn.Module:
        """The module with each `MinkowskiBatchNorm` replaced, keeping its weights."""
        if isinstance(module, MinkowskiBatchNorm):
            twin = cls(module.bn.num_features).train(module.training)
            twin.bn = torch.nn.SyncBatchNorm.convert_sync_batchnorm(module.bn, process_group)
            return twin
        for name, child in module.named_children():
            module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return module


class MinkowskiInstanceNorm(MinkowskiModuleBase):
    """Each channel normalised over each batch element's sites. Weight and bias are [1, C]."""

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.num_features = checks.integer("num_features", num_features, 1)
        self.weight = torch.nn.Parameter(torch.ones(1, num_features))
        self.bias = torch.nn.Parameter(torch.zeros(1, num_features))

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)
        torch.nn.init.zeros_(self.bias)

    def forward(self, input: SparseTensor) -> SparseTensor:
        batch_size = checked_rows(input, SparseTensor)._sites.batch_size
        rows, sizes = (input.F, input.batch_indices(), batch_size), (self.num_features,) * 2
        return input._like(group_norm(*rows, *sizes, self.weight, self.bias, 1e-8))

"""The residual blocks of MinkowskiEngine's ResNets and U-Nets."""

from typing import ClassVar, cast

import torch

from voxelops.compat.MinkowskiEngine._conv import MinkowskiConvolution
from voxelops.compat.MinkowskiEngine._pointwise import ACTIVATIONS, MinkowskiBatchNorm
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor
from voxelops.nn._training import Value, fuses, residual_parts, run_residual
from voxelops.sparse import takes_sparse


class _Block(torch.nn.Module):
    """Its layers are `conv1`, `norm1`, `conv2` and so on. The first of size 3 has the stride."""

    expansion: ClassVar[int]
    _kernels: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        dilation: int = 1,
        downsample: torch.nn.Module | None = None,
        bn_momentum: float = 0.1,
        dimension: int = -1,
    ) -> None:
        super().__init__()
        widths = [inplanes, *[planes] * (len(self._kernels) - 1), planes * self.expansion]
        for i, size in enumerate(self._kernels):
            steps = stride if i == self._kernels.index(3) else 1, dilation if size > 1 else 1
            conv = MinkowskiConvolution(widths[i], widths[i + 1], size, *steps, dimension=dimension)
            self.add_module(f"conv{i + 1}", conv)
            self.add_module(f"norm{i + 1}", MinkowskiBatchNorm(widths[i + 1], momentum=bn_momentum))
        self.relu, self.downsample = ACTIVATIONS["MinkowskiReLU"](inplace=True), downsample

    def forward(self, x: SparseTensor) -> SparseTensor:
        layers: list[torch.nn.Module] = []
        for i in range(1, len(self._kernels) + 1):
            layers += self.relu, getattr(self, f"conv{i}"), getattr(self, f"norm{i}")
        is_fused = fuses(self, x) and all(map(takes_sparse, layers))
        if is_fused and (parts := residual_parts(layers[1:], self.downsample)):
            return cast(SparseTensor, run_residual(parts, Value(x), layers[:1]).x)
        out = x
        for layer in layers[1:]:
            out = layer(out)
        out += x if self.downsample is None else self.downsample(x)
        result: SparseTensor = self.relu(out)
        return result


class BasicBlock(_Block):
    """Two convolutions of size 3 around a skip connection."""

    expansion, _kernels = 1, (3, 3)


class Bottleneck(_Block):
    """Convolutions of sizes 1, 3 and 1 around a skip connection, ending at four times `planes`."""

    expansion, _kernels = 4, (1, 3, 1)

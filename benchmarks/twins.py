"""A native MinkUNet written again on another library's layers, with the same weights."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Linear, Module, ReLU, Sequential

import voxelops.compat.MinkowskiEngine as me
import voxelops.compat.torchsparse as ts
import voxelops.compat.torchsparse.nn as ts_nn
from voxelops import nn
from voxelops.models import MinkUNet


class Joined(Module):
    def __init__(self, join: Callable[[Any, Any], Any], left: Module, right: Module) -> None:
        super().__init__()
        self.join, self.left, self.right = join, left, right

    def forward(self, x: Any) -> Any:
        return self.join(self.left(x), self.right(x))


class Library:
    """`tensor` takes a native tensor's arguments, and `features` undoes that."""

    def twin(self, layer: Any, depth: int = 0) -> Module:
        """`depth` counts the levels that the layer is inside."""
        if isinstance(layer, MinkUNet):
            inner: Module = Sequential()
            for level, up, merge in zip(
                reversed(range(len(layer.down))), layer.up, layer.merge, strict=True
            ):
                path = Sequential(
                    self.twin(layer.down[level], level + 1), inner, self.twin(up, level + 1)
                )
                inner = Sequential(Joined(self.cat, path, Sequential()), self.twin(merge, level))
            return Sequential(self.twin(layer.stem), inner, self.twin(layer.head))
        if isinstance(layer, nn.Residual):
            shortcut = layer.shortcut or Sequential()
            return Joined(self.add, self.twin(layer.body, depth), self.twin(shortcut, depth))
        if isinstance(layer, Sequential):
            return Sequential(*(self.twin(child, depth) for child in layer))
        twin, weights = self.layer(layer, depth)
        with torch.no_grad():
            for target, source in zip(twin.state_dict().values(), weights, strict=True):
                target.copy_(source.reshape(target.shape))
        return twin

    def layer(self, layer: Any, depth: int) -> tuple[Module, list[Tensor]]:
        """The library's layer, and the values of its state dict."""
        raise NotImplementedError

    def tensor(self, features: Tensor, coords: Tensor, shape: Any, batch_size: int) -> Any:
        raise NotImplementedError

    def features(self, x: Any) -> Any:
        return x.F

    def cat(self, a: Any, b: Any) -> Any:
        raise NotImplementedError

    def add(self, a: Any, b: Any) -> Any:
        return a + b


class Spconv(Library):
    def __init__(self, layers: Any) -> None:
        self.layers = layers

    def layer(self, layer: Any, depth: int) -> tuple[Module, list[Tensor]]:
        if not isinstance(layer, nn.SparseModule):
            return self.layers.SparseSequential(copy.deepcopy(layer)), _state(layer)
        conv: Any = layer
        sizes, weight = (conv.in_channels, conv.out_channels, conv.kernel_size), conv.weight
        if max(conv.kernel_size) == 1:  # spconv's own would read the weight in another order
            linear = Linear(*sizes[:2], bias=conv.bias is not None)
            return self.layers.SparseSequential(linear), _state(layer)
        options = {"bias": False, "indice_key": f"{conv.kernel_size} at {depth}"}
        if isinstance(layer, nn.SparseInverseConv3d):
            weight = weight.transpose(0, 1)
        else:
            options["stride"] = conv.stride
        twin = getattr(self.layers, type(layer).__name__)(*sizes, **options)
        return twin, [weight.movedim(1, -1)]

    def tensor(self, features: Tensor, coords: Tensor, shape: Any, batch_size: int) -> Any:
        return self.layers.SparseConvTensor(features, coords, list(shape), batch_size)

    def features(self, x: Any) -> Any:
        return x.features

    def cat(self, a: Any, b: Any) -> Any:
        return a.replace_feature(torch.cat([a.features, b.features], 1))

    def add(self, a: Any, b: Any) -> Any:
        return a.replace_feature(a.features + b.features)


class Minkowski(Library):
    def layer(self, layer: Any, depth: int) -> tuple[Module, list[Tensor]]:
        if isinstance(layer, BatchNorm1d):
            return me.MinkowskiBatchNorm(layer.num_features), _state(layer)
        if isinstance(layer, ReLU):
            return vars(me)["MinkowskiReLU"](layer.inplace), []
        sizes, bias, back, (weight, *rest) = _as_convolution(layer)
        kind = me.MinkowskiConvolutionTranspose if back else me.MinkowskiConvolution
        return kind(*sizes, bias=bias, dimension=3), [weight, *rest]

    def tensor(self, features: Tensor, coords: Tensor, shape: Any, batch_size: int) -> Any:
        return me.SparseTensor(features, coords[:, [0, 3, 2, 1]])

    def cat(self, a: Any, b: Any) -> Any:
        return me.cat(a, b)


class TorchSparse(Library):
    def layer(self, layer: Any, depth: int) -> tuple[Module, list[Tensor]]:
        if isinstance(layer, BatchNorm1d):
            return ts_nn.BatchNorm(layer.num_features), _state(layer)
        if isinstance(layer, ReLU):
            return ts_nn.ReLU(layer.inplace), []
        sizes, bias, back, (weight, *rest) = _as_convolution(layer)
        if sizes[2] == 2:
            weight = weight.transpose(0, 2)  # an even kernel has z as its fastest axis
        return ts_nn.Conv3d(*sizes, bias=bias, transposed=back), [weight, *rest]

    def tensor(self, features: Tensor, coords: Tensor, shape: Any, batch_size: int) -> Any:
        return ts.SparseTensor(features, coords.flip(1), version="1.4")

    def cat(self, a: Any, b: Any) -> Any:
        return ts.cat([a, b])


def _state(layer: Module) -> list[Tensor]:
    return list(layer.state_dict().values())


def _as_convolution(layer: Any) -> tuple[tuple[int, int, int, int], bool, bool, list[Tensor]]:
    """Channels, kernel size and stride; bias; transposed; the state, as [z, y, x, Cin, Cout]."""
    weight, *rest = _state(layer)
    back, size = isinstance(layer, nn.SparseInverseConv3d), layer.kernel_size[0]
    sizes = layer.in_channels, layer.out_channels, size, 2 if back else layer.stride[0]
    weight = weight.permute(2, 3, 4, 0, 1) if back else weight.permute(2, 3, 4, 1, 0)
    return sizes, bool(rest), back, [weight, *rest]

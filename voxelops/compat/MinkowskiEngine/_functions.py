"""MinkowskiEngine's autograd functions. Each `apply` runs the matching layer."""

from typing import Any

from torch import Tensor

from voxelops import gather, scatter
from voxelops._ops.conv import convolve, matmul_tf32
from voxelops.compat.MinkowskiEngine import MinkowskiPooling as pooling
from voxelops.compat.MinkowskiEngine import _sites
from voxelops.compat.MinkowskiEngine._enums import BroadcastMode, PoolingMode
from voxelops.compat.MinkowskiEngine._kernel import KernelGenerator
from voxelops.compat.MinkowskiEngine._manager import CoordinateManager as Manager
from voxelops.compat.MinkowskiEngine._manager import CoordinateMapKey as Key
from voxelops.compat.MinkowskiEngine._pointwise import MinkowskiInstanceNorm
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor, TensorField
from voxelops.compat.MinkowskiEngine._window import WindowLayer


def _tensor(features: Tensor, key: Key, manager: Manager) -> SparseTensor:
    return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


def _given(key: Key | None) -> Key | None:
    return key if key is not None and key.is_key_set() else None


def _result(out: SparseTensor, key: Key | None) -> Tensor:
    """The caller's unset key becomes the result's."""
    if key is not None and not key.is_key_set():
        key.set_key(*out.coordinate_map_key.get_key())
    return out.F


class MinkowskiConvolutionFunction:
    """`MinkowskiConvolution` without a bias."""

    _transposed = False

    @classmethod
    def apply(
        cls,
        features: Tensor,
        weight: Tensor,
        kernel: KernelGenerator,
        mode: Any,
        in_key: Key,
        out_key: Key | None,
        manager: Manager,
    ) -> Tensor:
        layer, x = WindowLayer(), _tensor(features, in_key, manager)
        layer.is_transpose = cls._transposed
        layer._configure((1, 1, 1), kernel, kernel.expand_coordinates, None)
        map, key = layer._mapped(x, _given(out_key))
        sizes = weight.shape[-2], weight.shape[-1], 1
        out = convolve(features, weight, None, map, "kio", *sizes, matmul_tf32)
        return _result(x._like(out, key), out_key)


class MinkowskiConvolutionTransposeFunction(MinkowskiConvolutionFunction):
    """`MinkowskiConvolutionTranspose` without a bias."""

    _transposed = True


class MinkowskiLocalPoolingFunction:
    """Sum, average or max pooling."""

    _layer: Any = pooling.MinkowskiSumPooling

    @classmethod
    def apply(
        cls,
        features: Tensor,
        mode: PoolingMode,
        kernel: KernelGenerator,
        in_key: Key,
        out_key: Key | None,
        manager: Manager,
    ) -> Tensor:
        layer = cls._layer(1, 1, kernel_generator=kernel)
        if not layer.is_transpose:
            layer.pooling_mode = mode
        return _result(layer(_tensor(features, in_key, manager), _given(out_key)), out_key)


class MinkowskiLocalPoolingTransposeFunction(MinkowskiLocalPoolingFunction):
    """`MinkowskiPoolingTranspose`."""

    _layer = pooling.MinkowskiPoolingTranspose


class MinkowskiGlobalPoolingFunction:
    """`MinkowskiGlobalPooling`, of a sparse tensor or a field."""

    @staticmethod
    def apply(
        features: Tensor, mode: PoolingMode, in_key: Key, out_key: Key | None, manager: Manager
    ) -> Tensor:
        on_sites = in_key in manager._levels and manager.size(in_key) == len(features)
        x = (SparseTensor if on_sites else TensorField)(features, None, 1, in_key, manager)
        return _result(pooling.MinkowskiGlobalPooling(mode)(x), out_key)


class MinkowskiDirectMaxPoolingFunction:
    """Each output row's maximum over the input rows that it is paired with."""

    @staticmethod
    def apply(
        in_map: Tensor, out_map: Tensor, features: Tensor, rows: int, is_sorted: bool = False
    ) -> Tensor:
        return scatter(gather(features, in_map), out_map, int(rows), "max")


class MinkowskiBroadcastFunction:
    """`MinkowskiBroadcastAddition` or `MinkowskiBroadcastMultiplication`."""

    @staticmethod
    def apply(
        features: Tensor,
        pooled: Tensor,
        mode: BroadcastMode,
        in_key: Key,
        pooled_key: Key,
        manager: Manager,
    ) -> Tensor:
        layer = _sites.MinkowskiBroadcastAddition, _sites.MinkowskiBroadcastMultiplication
        inputs = _tensor(features, in_key, manager), _tensor(pooled, pooled_key, manager)
        return _result(layer[mode.value]()(*inputs), None)


class MinkowskiInstanceNormFunction:
    """`MinkowskiInstanceNorm` without a weight or a bias."""

    @staticmethod
    def apply(
        features: Tensor, in_key: Key, pooled_key: Key | None, manager: Manager, mode: Any = None
    ) -> Tensor:
        layer = MinkowskiInstanceNorm(features.shape[1]).to(features).requires_grad_(False)
        return _result(layer(_tensor(features, in_key, manager)), None)


class MinkowskiPruningFunction:
    """`MinkowskiPruning`."""

    @staticmethod
    def apply(
        features: Tensor, mask: Tensor, in_key: Key, out_key: Key | None, manager: Manager
    ) -> Tensor:
        return _result(_sites.MinkowskiPruning()(_tensor(features, in_key, manager), mask), out_key)


class MinkowskiInterpolationFunction:
    """The features at real positions, then the input rows, output rows and weights."""

    @staticmethod
    def apply(features: Tensor, tfield: Tensor, key: Key, manager: Manager) -> tuple[Tensor, ...]:
        out = _tensor(features, key, manager).features_at_coordinates(tfield)
        return out, *manager.interpolation_map_weight(key, tfield)

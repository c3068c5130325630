"""A drop-in for MinkowskiEngine 0.5.4: its names, weight layouts and rules for sites."""

from collections.abc import Sequence
from functools import partial

import torch

from voxelops._runtime import checks
from voxelops._runtime.names import name_publicly
from voxelops.compat._unsupported import missing
from voxelops.compat.MinkowskiEngine import MinkowskiFunctional, MinkowskiOps, modules, utils
from voxelops.compat.MinkowskiEngine._conv import (
    MinkowskiChannelwiseConvolution,
    MinkowskiConvolution,
    MinkowskiConvolutionTranspose,
    MinkowskiGenerativeConvolutionTranspose,
)
from voxelops.compat.MinkowskiEngine._enums import (
    BroadcastMode,
    ConvolutionMode,
    CoordinateMapType,
    GPUMemoryAllocatorType,
    PoolingMode,
)
from voxelops.compat.MinkowskiEngine._functions import (
    MinkowskiBroadcastFunction,
    MinkowskiConvolutionFunction,
    MinkowskiConvolutionTransposeFunction,
    MinkowskiDirectMaxPoolingFunction,
    MinkowskiGlobalPoolingFunction,
    MinkowskiInstanceNormFunction,
    MinkowskiInterpolationFunction,
    MinkowskiLocalPoolingFunction,
    MinkowskiLocalPoolingTransposeFunction,
    MinkowskiPruningFunction,
)
from voxelops.compat.MinkowskiEngine._kernel import KernelGenerator, RegionType
from voxelops.compat.MinkowskiEngine._manager import (
    CoordinateManager,
    CoordinateMapKey,
    MinkowskiAlgorithm,
    SparseTensorOperationMode,
    clear_global_coordinate_manager,
    global_coordinate_manager,
    set_global_coordinate_manager,
    set_sparse_tensor_operation_mode,
    sparse_tensor_operation_mode,
)
from voxelops.compat.MinkowskiEngine._pointwise import ACTIVATIONS as _ACTIVATIONS
from voxelops.compat.MinkowskiEngine._pointwise import (
    MinkowskiBatchNorm,
    MinkowskiInstanceNorm,
    MinkowskiSyncBatchNorm,
)
from voxelops.compat.MinkowskiEngine._rows import SparseTensorQuantizationMode
from voxelops.compat.MinkowskiEngine._sites import (
    MinkowskiBroadcast,
    MinkowskiBroadcastAddition,
    MinkowskiBroadcastConcatenation,
    MinkowskiBroadcastMultiplication,
    MinkowskiInterpolation,
    MinkowskiPruning,
    MinkowskiUnion,
)
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor, TensorField
from voxelops.compat.MinkowskiEngine._window import MinkowskiModuleBase, MinkowskiNetwork
from voxelops.compat.MinkowskiEngine.MinkowskiOps import (
    MinkowskiLinear,
    MinkowskiStackCat,
    MinkowskiStackMean,
    MinkowskiStackSum,
    MinkowskiStackVar,
    MinkowskiToDenseTensor,
    MinkowskiToFeature,
    MinkowskiToSparseTensor,
    cat,
    dense_coordinates,
    mean,
    to_sparse,
    to_sparse_all,
    var,
)
from voxelops.compat.MinkowskiEngine.MinkowskiOps import _sum as sum
from voxelops.compat.MinkowskiEngine.MinkowskiPooling import (
    MinkowskiAvgPooling,
    MinkowskiGlobalAvgPooling,
    MinkowskiGlobalMaxPooling,
    MinkowskiGlobalPooling,
    MinkowskiGlobalSumPooling,
    MinkowskiMaxPooling,
    MinkowskiPoolingTranspose,
    MinkowskiSumPooling,
)

__version__ = "0.5.4"
__all__ = [
    "BroadcastMode",
    "ConvolutionMode",
    "CoordinateManager",
    "CoordinateMapKey",
    "CoordinateMapType",
    "GPUMemoryAllocatorType",
    "KernelGenerator",
    "MinkowskiAlgorithm",
    "MinkowskiAvgPooling",
    "MinkowskiBatchNorm",
    "MinkowskiBroadcast",
    "MinkowskiBroadcastAddition",
    "MinkowskiBroadcastConcatenation",
    "MinkowskiBroadcastFunction",
    "MinkowskiBroadcastMultiplication",
    "MinkowskiChannelwiseConvolution",
    "MinkowskiConvolution",
    "MinkowskiConvolutionFunction",
    "MinkowskiConvolutionTranspose",
    "MinkowskiConvolutionTransposeFunction",
    "MinkowskiDirectMaxPoolingFunction",
    "MinkowskiFunctional",
    "MinkowskiGenerativeConvolutionTranspose",
    "MinkowskiGlobalAvgPooling",
    "MinkowskiGlobalMaxPooling",
    "MinkowskiGlobalPooling",
    "MinkowskiGlobalPoolingFunction",
    "MinkowskiGlobalSumPooling",
    "MinkowskiInstanceNorm",
    "MinkowskiInstanceNormFunction",
    "MinkowskiInterpolation",
    "MinkowskiInterpolationFunction",
    "MinkowskiLinear",
    "MinkowskiLocalPoolingFunction",
    "MinkowskiLocalPoolingTransposeFunction",
    "MinkowskiMaxPooling",
    "MinkowskiModuleBase",
    "MinkowskiNetwork",
    "MinkowskiOps",
    "MinkowskiPoolingTranspose",
    "MinkowskiPruning",
    "MinkowskiPruningFunction",
    "MinkowskiStackCat",
    "MinkowskiStackMean",
    "MinkowskiStackSum",
    "MinkowskiStackVar",
    "MinkowskiSumPooling",
    "MinkowskiSyncBatchNorm",
    "MinkowskiToDenseTensor",
    "MinkowskiToFeature",
    "MinkowskiToSparseTensor",
    "MinkowskiUnion",
    "PoolingMode",
    "RegionType",
    "SparseTensor",
    "SparseTensorOperationMode",
    "SparseTensorQuantizationMode",
    "TensorField",
    "cat",
    "clear_global_coordinate_manager",
    "convert_to_int_list",
    "convert_to_int_tensor",
    "dense_coordinates",
    "global_coordinate_manager",
    "is_cuda_available",
    "mean",
    "modules",
    "set_global_coordinate_manager",
    "set_sparse_tensor_operation_mode",
    "sparse_tensor_operation_mode",
    "sum",
    "to_sparse",
    "to_sparse_all",
    "utils",
    "var",
]
__all__ += list(_ACTIVATIONS)
globals().update(_ACTIVATIONS)
name_publicly(globals())


def is_cuda_available() -> bool:
    """Whether torch has a GPU."""
    return torch.cuda.is_available()


def convert_to_int_list(arg: int | Sequence[int], dimension: int) -> list[int]:
    """One integer for each axis."""
    return list(checks.integers("arg", arg, dimension))


def convert_to_int_tensor(arg: int | Sequence[int], dimension: int) -> torch.Tensor:
    """`convert_to_int_list` as an int32 tensor."""
    return torch.tensor(convert_to_int_list(arg, dimension), dtype=torch.int32)


__getattr__ = partial(missing, "MinkowskiEngine")

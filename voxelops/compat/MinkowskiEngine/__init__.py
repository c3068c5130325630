"""A drop-in for MinkowskiEngine 0.5.4: its names, weight layouts and rules for sites."""

from voxelops.compat.MinkowskiEngine import MinkowskiFunctional, MinkowskiOps, modules, utils
from voxelops.compat.MinkowskiEngine._activations import ACTIVATIONS as _ACTIVATIONS
from voxelops.compat.MinkowskiEngine._conv import (
    MinkowskiChannelwiseConvolution,
    MinkowskiConvolution,
    MinkowskiConvolutionTranspose,
    MinkowskiGenerativeConvolutionTranspose,
)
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
from voxelops.compat.MinkowskiEngine._window import (
    KernelGenerator,
    MinkowskiModuleBase,
    MinkowskiNetwork,
    RegionType,
)
from voxelops.compat.MinkowskiEngine.MinkowskiOps import (
    MinkowskiLinear,
    MinkowskiStackCat,
    MinkowskiStackSum,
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
    "CoordinateManager",
    "CoordinateMapKey",
    "KernelGenerator",
    "MinkowskiAlgorithm",
    "MinkowskiAvgPooling",
    "MinkowskiBatchNorm",
    "MinkowskiBroadcast",
    "MinkowskiBroadcastAddition",
    "MinkowskiBroadcastConcatenation",
    "MinkowskiBroadcastMultiplication",
    "MinkowskiChannelwiseConvolution",
    "MinkowskiConvolution",
    "MinkowskiConvolutionTranspose",
    "MinkowskiFunctional",
    "MinkowskiGenerativeConvolutionTranspose",
    "MinkowskiGlobalAvgPooling",
    "MinkowskiGlobalMaxPooling",
    "MinkowskiGlobalPooling",
    "MinkowskiGlobalSumPooling",
    "MinkowskiInstanceNorm",
    "MinkowskiInterpolation",
    "MinkowskiLinear",
    "MinkowskiMaxPooling",
    "MinkowskiModuleBase",
    "MinkowskiNetwork",
    "MinkowskiOps",
    "MinkowskiPoolingTranspose",
    "MinkowskiPruning",
    "MinkowskiStackCat",
    "MinkowskiStackSum",
    "MinkowskiSumPooling",
    "MinkowskiSyncBatchNorm",
    "MinkowskiToDenseTensor",
    "MinkowskiToFeature",
    "MinkowskiToSparseTensor",
    "MinkowskiUnion",
    "RegionType",
    "SparseTensor",
    "SparseTensorOperationMode",
    "SparseTensorQuantizationMode",
    "TensorField",
    "cat",
    "clear_global_coordinate_manager",
    "dense_coordinates",
    "global_coordinate_manager",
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

"""The modes that MinkowskiEngine's layers and functions name."""

import enum


class PoolingMode(enum.Enum):
    """Only the reduction in a name has an effect. They take turns: sum, mean and maximum."""

    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11


class BroadcastMode(enum.Enum):
    """Spelled as in MinkowskiEngine."""

    ELEMENTWISE_ADDITON = 0
    ELEMENTWISE_MULTIPLICATION = 1


class ConvolutionMode(enum.Enum):
    """Accepted, and without effect."""

    DEFAULT = 0
    DIRECT_GEMM = 1
    COPY_GEMM = 2


class CoordinateMapType(enum.Enum):
    """Accepted, and without effect."""

    CPU = 0
    CUDA = 1


class GPUMemoryAllocatorType(enum.Enum):
    """Accepted, and without effect."""

    PYTORCH = 0
    CUDA = 1

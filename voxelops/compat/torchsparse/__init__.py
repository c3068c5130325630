"""A drop-in for torchsparse 1.4: its names, weight layouts and rules for sites."""

from voxelops.compat.torchsparse import nn, utils
from voxelops.compat.torchsparse.operators import cat
from voxelops.compat.torchsparse.tensor import PointTensor, SparseTensor

__version__ = "1.4.0"
__all__ = ["PointTensor", "SparseTensor", "cat", "nn", "utils"]

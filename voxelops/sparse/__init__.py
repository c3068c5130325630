"""The core of every sparse layer: coordinates with their maps, tensors, and the one convolution."""

from voxelops._runtime.names import name_publicly
from voxelops.sparse import pytree as pytree
from voxelops.sparse.conv import SparseConvBase
from voxelops.sparse.coordinates import Coordinates
from voxelops.sparse.features import SparseFeatures
from voxelops.sparse.joining import cat, collate
from voxelops.sparse.modules import OnChild, OnFeatures, SparseModule, run_layer, takes_sparse
from voxelops.sparse.tensor import SparseTensor

__all__ = [
    "Coordinates",
    "OnChild",
    "OnFeatures",
    "SparseConvBase",
    "SparseFeatures",
    "SparseModule",
    "SparseTensor",
    "cat",
    "collate",
    "run_layer",
    "takes_sparse",
]
name_publicly(globals())

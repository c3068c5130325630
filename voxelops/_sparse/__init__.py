"""`SparseTensor`, and the sites through which layers share kernel maps."""

from voxelops._sparse import pytree as pytree
from voxelops._sparse.joining import cat, collate
from voxelops._sparse.sites import Sites, Step
from voxelops._sparse.tensor import SparseTensor

__all__ = ["Sites", "SparseTensor", "Step", "cat", "collate"]

"""A drop-in for torchsparse 1.4 and 2.1: their names, weight layouts and rules for sites."""

from voxelops.compat._unsupported import missing
from voxelops.compat.torchsparse import _versions, backends, nn, utils
from voxelops.compat.torchsparse._versions import use
from voxelops.compat.torchsparse.operators import cat, generative_add
from voxelops.compat.torchsparse.tensor import PointTensor, SparseTensor

__all__ = ["PointTensor", "SparseTensor", "backends", "cat", "generative_add", "nn", "use", "utils"]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return f"{_versions.chosen() or '1.4'}.0"
    missing("torchsparse", name)

"""FlexGEMM's sparse convolutions and grid sampling, on either device."""

from voxelops.compat.flex_gemm import ops

__all__ = ["ops"]

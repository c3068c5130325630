"""Coordinates are (batch, w, h, d), and a `shape` is (batch, channels, W, H, D)."""

from voxelops.compat.flex_gemm.ops import grid_sample, serialize, spconv

__all__ = ["grid_sample", "serialize", "spconv"]

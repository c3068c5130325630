"""Layers."""

from voxelops.nn._scatter import DynamicScatter

__all__ = [
    "DynamicScatter",
]

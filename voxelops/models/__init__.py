"""Ready networks, built from `voxelops.nn`."""

from voxelops.models._detector import Detections, SparseDetector
from voxelops.models._minkunet import MinkUNet

__all__ = ["Detections", "MinkUNet", "SparseDetector"]

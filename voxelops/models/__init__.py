"""Ready networks, built from `voxelops.nn`."""

from voxelops._runtime.names import name_publicly
from voxelops.models._detector import Detections, SparseDetector
from voxelops.models._minkunet import MinkUNet

__all__ = ["Detections", "MinkUNet", "SparseDetector"]
name_publicly(globals())

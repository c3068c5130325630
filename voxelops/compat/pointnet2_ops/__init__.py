"""`pointnet2_ops`, whose extension many programs also carry as `pointnet2._ext`."""

from voxelops.compat.pointnet2_ops import pointnet2_modules, pointnet2_utils

__all__ = ["pointnet2_modules", "pointnet2_utils"]
__version__ = "3.0.0"

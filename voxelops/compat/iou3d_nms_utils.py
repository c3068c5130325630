"""OpenPCDet's `iou3d_nms_utils`, by its short name."""

import sys

from voxelops.compat.pcdet import iou3d_nms_utils

sys.modules[__name__] = iou3d_nms_utils

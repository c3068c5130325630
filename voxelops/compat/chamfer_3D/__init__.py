"""ChamferDistancePytorch's compiled module. It is mmcv's op, with reordered arguments."""

from torch import Tensor

from voxelops.compat._extension import Functions
from voxelops.compat.mmcv._ext_points import FUNCTIONS as MMCV

FUNCTIONS = Functions(forward=MMCV["chamfer_distance_forward"])


@FUNCTIONS.add
def backward(a: Tensor, b: Tensor, *tensors: Tensor) -> None:
    """Adds both clouds' gradients to the first two of `tensors`."""
    totals, grads, indices = tensors[:2], tensors[2:4], tensors[4:]
    MMCV["chamfer_distance_backward"](a, b, *indices, *grads, *totals)

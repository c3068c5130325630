"""The point ops. They are OpenPCDet's and mmcv's, with the sizes in front of the tensors."""

from typing import Any

from voxelops.compat._extension import Functions
from voxelops.compat.mmcv._ext_points import FUNCTIONS as MMCV
from voxelops.compat.pcdet._batch import FUNCTIONS as PCDET

FUNCTIONS = Functions(
    PCDET,
    assign_score_withk_backward_wrapper=MMCV["assign_score_withk_backward"],
    assign_score_withk_forward_wrapper=MMCV["assign_score_withk_forward"],
    backward=MMCV["group_points_backward"],
    forward=MMCV["group_points_forward"],
    knn_wrapper=MMCV["knn_forward"],
)


@FUNCTIONS.add
def ball_query_wrapper(*arguments: Any) -> None:
    *_, inner, outer, _k, centres, xyz, idx = arguments
    MMCV["ball_query_forward"](centres, xyz, idx, min_radius=inner, max_radius=outer)

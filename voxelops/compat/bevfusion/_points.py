"""The point ops. They are mmcv's, with the sizes in front of the tensors."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from voxelops.compat._extension import Functions
from voxelops.compat.mmcv._ext_points import FUNCTIONS as MMCV


def _on_tensors(name: str) -> Callable[..., Any]:
    return lambda *arguments: MMCV[name](*(x for x in arguments if isinstance(x, Tensor)))


def _ball_query(*arguments: Any) -> None:
    *_, inner, outer, _k, centres, xyz, idx = arguments
    MMCV["ball_query_forward"](centres, xyz, idx, min_radius=inner, max_radius=outer)


FUNCTIONS = Functions(
    assign_score_withk_backward_wrapper=_on_tensors("assign_score_withk_backward"),
    assign_score_withk_forward_wrapper=_on_tensors("assign_score_withk_forward"),
    backward=_on_tensors("group_points_backward"),
    ball_query_wrapper=_ball_query,
    forward=_on_tensors("group_points_forward"),
    furthest_point_sampling_with_dist_wrapper=_on_tensors(
        "furthest_point_sampling_with_dist_forward"
    ),
    furthest_point_sampling_wrapper=_on_tensors("furthest_point_sampling_forward"),
    gather_points_grad_wrapper=_on_tensors("gather_points_backward"),
    gather_points_wrapper=_on_tensors("gather_points_forward"),
    knn_wrapper=_on_tensors("knn_forward"),
    three_interpolate_grad_wrapper=_on_tensors("three_interpolate_backward"),
    three_interpolate_wrapper=_on_tensors("three_interpolate_forward"),
    three_nn_wrapper=_on_tensors("three_nn_forward"),
)

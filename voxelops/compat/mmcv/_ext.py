"""The drop-in for `mmcv._ext`. mmcv's Python allocates most results and passes them in."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops.compat import mmcv
from voxelops.compat._extension import Functions, gradients
from voxelops.compat.mmcv import _ext_points, _sparse
from voxelops.compat.mmcv._nms import SOFT_METHODS, matched_rows

FUNCTIONS = Functions(_ext_points.FUNCTIONS | _sparse.FUNCTIONS)
_op = FUNCTIONS.add


def _grid(voxel_size: Tensor, coors_range: Tensor) -> voxelops.VoxelGrid:
    return voxelops.VoxelGrid(voxel_size.tolist(), coors_range.tolist())


@_op
def hard_voxelize_forward(
    points: Tensor,
    voxel_size: Tensor,
    coors_range: Tensor,
    voxels: Tensor,
    coors: Tensor,
    num_points_per_voxel: Tensor,
    voxel_num: Tensor,
    max_points: int,
    max_voxels: int,
    NDim: int = 3,
    deterministic: bool = True,
) -> None:
    found = voxelops.voxelize(points, _grid(voxel_size, coors_range), max_points, max_voxels)
    count = len(found.counts)
    voxels[:count], coors[:count] = found.features, found.coords[:, 1:]
    num_points_per_voxel[:count] = found.counts
    voxel_num.fill_(count)


@_op
def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Tensor, coors_range: Tensor, coors: Tensor, NDim: int = 3
) -> None:
    coors.copy_(voxelops.voxel_coords(points, _grid(voxel_size, coors_range))[:, 1:])


@_op
def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    unique, inverse, counts = voxelops.unique_coords(coors, drop_negative=True)
    reduced = voxelops.scatter(feats, inverse, len(unique), reduce_type, check=False)
    return [reduced, unique, inverse.int(), counts]


@_op
def dynamic_point_to_voxel_backward(
    grad_feats: Tensor,
    grad_reduced_feats: Tensor,
    feats: Tensor,
    reduced_feats: Tensor,
    coors_idx: Tensor,
    reduce_count: Tensor,
    reduce_type: str,
) -> None:
    size = len(reduced_feats)
    forward = partial(voxelops.scatter, index=coors_idx, size=size, reduce=reduce_type, check=False)
    grad_feats.copy_(gradients(forward, grad_reduced_feats, feats)[0])


@_op
def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    mode = "iof" if mode_flag else "iou"
    ious.copy_(voxelops.box_iou_rotated(boxes1, boxes2, aligned=aligned, mode=mode).view_as(ious))


@_op
def diff_iou_rotated_sort_vertices_forward(vertices: Tensor, mask: Tensor, _: Tensor) -> Tensor:
    """[B, N, 9]: of 24 candidates about their mean, the distinct valid ones anticlockwise from the
    x axis, the first again, and then one that is not valid, which the caller has zeroed."""
    angles = torch.atan2(vertices[..., 1], vertices[..., 0]) % math.tau
    reach = (vertices * mask[..., None]).abs().amax((-1, -2))[..., None, None]
    close = torch.cdist(vertices, vertices, math.inf) <= 1e-5 * reach
    kept = mask & ~(close & mask[..., None, :]).tril(-1).any(-1)
    order = angles.masked_fill(~kept, math.inf).argsort(dim=-1, stable=True)[..., :9]
    count = kept.sum(-1, keepdim=True).clamp(max=8)
    spare = 8 + mask[..., 8:].byte().argmin(-1, keepdim=True)
    slots = torch.arange(9, device=mask.device)
    ring = order.scatter(-1, count, order[..., :1])
    return torch.where((slots <= count) & (count > 2), ring, spare).int()


@_op
def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_overlap: Tensor) -> None:
    ans_overlap.copy_(mmcv.boxes_overlap_bev(boxes_a, boxes_b))


@_op
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return voxelops.nms(boxes, scores, iou_threshold, offset=offset)


FUNCTIONS["nms_match"] = matched_rows


@_op
def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    return voxelops.nms_rotated(dets[:, :5], scores, iou_threshold)


def _keep_in_order(
    suppress: Callable[[Tensor, Tensor, float], Tensor],
    boxes: Tensor,
    keep: Tensor,
    keep_num: Tensor,
    nms_overlap_thresh: float,
) -> None:
    """The boxes arrive sorted, and equal scores keep that order."""
    kept = suppress(boxes, boxes.new_zeros(len(boxes)), nms_overlap_thresh)
    keep[: len(kept)] = kept
    keep_num.fill_(len(kept))


FUNCTIONS["iou3d_nms3d_forward"] = partial(_keep_in_order, mmcv.nms3d)
FUNCTIONS["iou3d_nms3d_normal_forward"] = partial(_keep_in_order, mmcv.nms3d_normal)


@_op
def points_in_boxes_part_forward(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(mmcv.points_in_boxes_part(points, boxes))


@_op
def points_in_boxes_all_forward(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(mmcv.points_in_boxes_all(points, boxes))


@_op
def points_in_boxes_cpu_forward(boxes: Tensor, points: Tensor, out: Tensor) -> None:
    out.copy_(mmcv.points_in_boxes_all(points, boxes).T)


@_op
def softnms(boxes: Tensor, scores: Tensor, dets: Tensor, method: int, **options: Any) -> Any:
    found, keep = mmcv.soft_nms(boxes, scores, method=SOFT_METHODS[method], **options)
    dets[: len(keep)] = found
    return keep


def _unreduced(
    loss: Callable[..., Tensor], target: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Callable[[Tensor], Tensor]:
    return lambda x: loss(x, target, gamma, alpha, weight if len(weight) else None, "none")


def _logits(softmax: Tensor) -> Tensor:
    return softmax.clamp(min=torch.finfo(softmax.dtype).tiny).log()


@_op
def sigmoid_focal_loss_forward(
    x: Tensor, target: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
) -> None:
    out.copy_(_unreduced(mmcv.sigmoid_focal_loss, target, weight, gamma, alpha)(x))


@_op
def sigmoid_focal_loss_backward(
    x: Tensor, target: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
) -> None:
    forward = _unreduced(mmcv.sigmoid_focal_loss, target, weight, gamma, alpha)
    out.copy_(gradients(forward, torch.ones_like(x), x)[0])


@_op
def softmax_focal_loss_forward(
    p: Tensor, target: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
) -> None:
    out.copy_(_unreduced(mmcv.softmax_focal_loss, target, weight, gamma, alpha)(_logits(p)))


@_op
def softmax_focal_loss_backward(
    p: Tensor, target: Tensor, weight: Tensor, _: Tensor, out: Tensor, gamma: float, alpha: float
) -> None:
    forward = _unreduced(mmcv.softmax_focal_loss, target, weight, gamma, alpha)
    out.copy_(gradients(forward, p.new_ones(len(p)), _logits(p))[0])


# mmcv's report on the environment asks for these.
FUNCTIONS["get_compiler_version"] = lambda: f"voxelops {voxelops.__version__}"
FUNCTIONS["get_compiling_cuda_version"] = FUNCTIONS["get_compiler_version"]

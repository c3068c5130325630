"""The drop-in for `mmcv._ext`. mmcv's Python allocates most results and passes them in."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops.compat import mmcv
from voxelops.compat._boxes import fill_kept
from voxelops.compat._extension import Functions, filling, gradients
from voxelops.compat._voxels import hard_voxelize
from voxelops.compat.mmcv import _ext_points, _sparse
from voxelops.compat.mmcv._nms import SOFT_METHODS, matched_rows

FUNCTIONS = Functions(_ext_points.FUNCTIONS | _sparse.FUNCTIONS)
_op = FUNCTIONS.add


@_op
def hard_voxelize_forward(*arguments: Any, **limits: Any) -> None:
    points, size, bounds, voxels, coors, counts, total, *rest = arguments
    total.fill_(hard_voxelize(points, voxels, coors, counts, size, bounds, *rest, **limits))


@_op
def dynamic_voxelize_forward(
    points: Tensor, voxel_size: Any, coors_range: Any, coors: Tensor, NDim: int = 3
) -> None:
    coors.copy_(voxelops.voxel_coords(points, voxelops.VoxelGrid(voxel_size, coors_range))[:, 1:])


@_op
def dynamic_point_to_voxel_forward(feats: Tensor, coors: Tensor, reduce_type: str) -> list[Tensor]:
    unique, inverse, counts = voxelops.unique_coords(coors, drop_negative=True)
    reduced = voxelops.scatter(feats, inverse, len(unique), reduce_type, check=False)
    return [reduced, unique, inverse.int(), counts]


@_op
def dynamic_point_to_voxel_backward(*arguments: Any) -> None:
    out, grad, feats, _reduced, index, _counts, reduce = arguments
    forward = partial(voxelops.scatter, index=index, size=len(grad), reduce=reduce, check=False)
    out.copy_(gradients(forward, grad, feats)[0])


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
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return voxelops.nms(boxes, scores, iou_threshold, offset=offset)


@_op
def nms_rotated(dets: Tensor, scores: Tensor, *arguments: Any) -> Tensor:
    _order, _sorted, _labels, iou_threshold, _multi_label = arguments
    return voxelops.nms_rotated(dets[:, :5], scores, iou_threshold)


def _suppress(
    nms: Any, boxes: Tensor, keep: Tensor, total: Tensor, nms_overlap_thresh: float
) -> None:
    total.fill_(fill_kept(nms, boxes, keep, nms_overlap_thresh))


@_op
def softnms(boxes: Tensor, scores: Tensor, dets: Tensor, method: int, **options: Any) -> Any:
    found, keep = mmcv.soft_nms(boxes, scores, method=SOFT_METHODS[method], **options)
    dets[: len(keep)] = found
    return keep


@torch.no_grad()
def _focal(*tensors: Tensor, gamma: float, alpha: float, softmax: bool, backward: bool) -> None:
    """Fills the last tensor with the losses or their slopes. Softmax's gets probabilities."""
    x, target, weight, *_, out = tensors
    function = mmcv.softmax_focal_loss if softmax else mmcv.sigmoid_focal_loss
    logits = x.clamp(min=torch.finfo(x.dtype).tiny).log() if softmax else x

    def losses(logits: Tensor) -> Tensor:
        return function(logits, target, gamma, alpha, weight if len(weight) else None, "none")

    out.copy_(gradients(lambda x: losses(x).sum(), None, logits)[0] if backward else losses(logits))


FUNCTIONS.update(
    iou3d_boxes_overlap_bev_forward=filling(mmcv.boxes_overlap_bev),
    iou3d_nms3d_forward=partial(_suppress, mmcv.nms3d),
    iou3d_nms3d_normal_forward=partial(_suppress, mmcv.nms3d_normal),
    nms_match=matched_rows,
    points_in_boxes_all_forward=filling(lambda b, p: mmcv.points_in_boxes_all(p, b)),
    points_in_boxes_cpu_forward=filling(lambda b, p: mmcv.points_in_boxes_all(p, b).T),
    points_in_boxes_part_forward=filling(lambda b, p: mmcv.points_in_boxes_part(p, b)),
    sigmoid_focal_loss_backward=partial(_focal, softmax=False, backward=True),
    sigmoid_focal_loss_forward=partial(_focal, softmax=False, backward=False),
    softmax_focal_loss_backward=partial(_focal, softmax=True, backward=True),
    softmax_focal_loss_forward=partial(_focal, softmax=True, backward=False),
)
# mmcv's report on the environment asks for these.
FUNCTIONS["get_compiler_version"] = lambda: f"voxelops {voxelops.__version__}"
FUNCTIONS["get_compiling_cuda_version"] = FUNCTIONS["get_compiler_version"]

"""Suppression. Most of these return the kept boxes with their scores, then their indices."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

import voxelops
from voxelops._ops.boxes import checked_boxes
from voxelops._runtime import checks
from voxelops.compat._boxes import from_above, without_yaw
from voxelops.compat.mmcv._boxes import with_heading

SOFT_METHODS = ("naive", "linear", "gaussian")


def _detections(boxes: Tensor, scores: Tensor, keep: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cat([boxes[keep], scores[keep, None]], 1), keep


def _upright(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> Tensor:
    if score_threshold > 0:
        # Boxes at or below the bar rank last, so they suppress none above it and can go afterwards.
        keep = _upright(boxes, scores, groups, iou_threshold, offset, 0, max_num)
        return keep[scores[keep] > score_threshold]
    limit = max_num if max_num > 0 else None
    return voxelops.nms(boxes, scores, iou_threshold, groups=groups, max_keep=limit, offset=offset)


def _rotated(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    clockwise: bool = True,
    max_num: int = -1,
) -> Tensor:
    boxes, limit = with_heading("dets", boxes, clockwise), max_num if max_num > 0 else None
    return voxelops.nms_rotated(boxes, scores, iou_threshold, groups=groups, max_keep=limit)


_KINDS: dict[str, Callable[..., Tensor]] = {"nms": _upright, "nms_rotated": _rotated}


def nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> tuple[Any, Any]:
    """Arrays give arrays."""
    given = checks.tensor("boxes", boxes), checks.tensor("scores", scores)
    keep = _upright(*given, None, iou_threshold, offset, score_threshold, max_num)
    dets, keep = _detections(*given, keep)
    return (dets, keep) if isinstance(boxes, Tensor) else (dets.numpy(), keep.numpy())


def soft_nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> tuple[Any, Any]:
    """Each box taken lowers the scores of those that it overlaps. As in mmcv, the CPU does it."""
    given = checks.tensor("boxes", boxes, checks.FLOATS, "N, 4")
    scores = checks.tensor("scores", scores, checks.FLOATS, "N")
    checks.same_rows("scores", scores, len(given), "boxes")
    checks.choice("method", method, SOFT_METHODS)
    corners, left = given.detach().cpu().float().numpy().copy(), np.arange(len(given))
    corners[:, 2:] += checks.integer("offset", offset, 0, 1)
    current, taken = scores.detach().cpu().float().numpy().copy(), []
    while len(left):
        taken.append(best := left[current[left].argmax()])
        left = left[left != best]
        iou = voxelops.box_iou(corners[best, None], corners[left])[0].numpy()
        if method == "gaussian":
            current[left] *= np.exp(-iou * iou / sigma)
        else:
            current[left] *= np.where(iou < iou_threshold, 1, 1 - iou if method == "linear" else 0)
        left = left[~(current[left] < min_score)]
    keep = torch.tensor(taken, dtype=torch.int64, device=given.device)
    dets, keep = _detections(given, torch.from_numpy(current).to(given), keep)
    return (dets, keep) if isinstance(boxes, Tensor) else (dets.numpy(), keep.numpy())


def _soft_within(
    boxes: Tensor, scores: Tensor, groups: Tensor | None, max_num: int = -1, **options: Any
) -> tuple[Tensor, Tensor]:
    if groups is None or len(groups) == 0:
        dets, keep = soft_nms(boxes, scores, **options)
    else:
        members = [(groups == group).nonzero()[:, 0] for group in groups.unique()]
        parts = [soft_nms(boxes[rows], scores[rows], **options) for rows in members]
        dets = torch.cat([part[0] for part in parts])
        keep = torch.cat([rows[part[1]] for rows, part in zip(members, parts, strict=True)])
    order = dets[:, 4].argsort(descending=True, stable=True)[: max_num if max_num > 0 else None]
    return dets[order], keep[order]


def matched_rows(dets: Any, iou_threshold: float) -> list[list[int]]:
    """Each box that NMS keeps, then those that overlap it by at least the threshold, by score."""
    dets = checked_boxes("dets", dets, (5,)).detach().cpu()
    left, groups = dets[:, 4].argsort(descending=True, stable=True), []
    while len(left):
        low, high = dets[left, :2], dets[left, 2:4]
        areas = (high - low).prod(1)
        shared = (high.minimum(high[0]) - low.maximum(low[0])).clamp(min=0).prod(1)
        matched = shared / (areas + areas[0] - shared) >= iou_threshold
        matched[0] = True
        groups.append(left[matched].tolist())
        left = left[~matched]
    return groups


def nms_match(dets: Any, iou_threshold: float) -> list[Any]:
    """The groups of `matched_rows` for (x1, y1, x2, y2, score), as tensors or as arrays."""
    groups = matched_rows(dets, iou_threshold) if len(dets) else []
    if isinstance(dets, Tensor):
        return [dets.new_tensor(rows, dtype=torch.int64) for rows in groups]
    return [np.array(rows) for rows in groups]


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """As in mmcv, `labels` do not keep classes apart, and no boxes give None for the indices."""
    if not torch.compiler.is_compiling() and len(dets) == 0:
        return dets, None
    return _detections(dets, scores, _rotated(dets, scores, None, iou_threshold, clockwise))


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: Mapping[str, Any] | None,
    class_agnostic: bool = False,
) -> tuple[Tensor, Tensor]:
    """Suppression within each value of `idxs`. Without `nms_cfg` the boxes are only sorted."""
    if nms_cfg is None:
        return _detections(boxes, scores, scores.argsort(descending=True, stable=True))
    options = dict(nms_cfg)
    options.pop("split_thr", None)
    if "iou_thr" in options:
        options["iou_threshold"] = options.pop("iou_thr")
    groups = None if options.pop("class_agnostic", class_agnostic) else idxs.to(boxes.device).long()
    kind = options.pop("type", "nms")
    name = getattr(kind, "__name__", kind)
    if name == "soft_nms":
        return _soft_within(boxes, scores, groups, **options)
    if name not in _KINDS:
        raise NotImplementedError(f"voxelops has nms, nms_rotated and soft_nms, and no {name}")
    return _detections(boxes, scores, _KINDS[name](boxes, scores, groups, **options))


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The kept indices, judged from above."""
    return voxelops.nms_rotated(from_above("boxes", boxes), scores, iou_threshold)


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The kept indices, judged from above and without yaw."""
    return voxelops.nms(without_yaw("boxes", boxes), scores, iou_threshold)

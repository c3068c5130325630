"""Suppression. Most of these return the kept boxes with their scores, then their indices."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

import voxelops
from voxelops.compat._boxes import from_above, without_yaw
from voxelops.compat._core import checks
from voxelops.compat.mmcv._boxes import with_heading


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


def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    clockwise: bool = True,
) -> tuple[Tensor, Tensor | None]:
    """As in mmcv, `labels` do not keep classes apart, and no boxes give None for the indices."""
    if len(dets) == 0:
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
    if name not in _KINDS:
        raise NotImplementedError(f"voxelops has nms and nms_rotated, and no {name}")
    return _detections(boxes, scores, _KINDS[name](boxes, scores, groups, **options))


def nms3d(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The kept indices, judged from above."""
    return voxelops.nms_rotated(from_above("boxes", boxes), scores, iou_threshold)


def nms3d_normal(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The kept indices, judged from above and without yaw."""
    return voxelops.nms(without_yaw("boxes", boxes), scores, iou_threshold)

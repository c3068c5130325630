"""Non-maximum suppression."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from voxelops import _checks
from voxelops._boxes import Array
from voxelops._library import dynamic_size, operator
from voxelops._native import native


def nms(
    boxes: Array,
    scores: Array,
    threshold: float,
    *,
    groups: Array | None = None,
    max_keep: int | None = None,
    offset: int = 0,
) -> Tensor:
    """The int64 indices of the [N, 4] boxes (x1, y1, x2, y2) that survive, best first.

    A kept box suppresses the later ones of its group whose IoU with it is above `threshold`. Equal
    scores keep index order and NaN ranks last. `groups` holds an integer for each box, such as its
    class, and `max_keep` counts over all groups. `offset=1` makes a side `x2 - x1 + 1` long.
    """
    boxes = _boxes(boxes, (4,))
    if _checks.integer("offset", offset, 0, 1):
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + 1], 1)
    return _suppress(boxes, scores, threshold, groups, max_keep)


def nms_rotated(
    boxes: Array,
    scores: Array,
    threshold: float,
    *,
    groups: Array | None = None,
    max_keep: int | None = None,
) -> Tensor:
    """`nms` for rotated [N, 5] boxes, or for [N, 7] ones as seen from above."""
    boxes = _boxes(boxes, (5, 7))
    if boxes.shape[1] == 7:
        boxes = torch.cat([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:]], 1)
    return _suppress(boxes, scores, threshold, groups, max_keep)


def _widened(values: Tensor) -> Tensor:
    return values.detach() if values.dtype == torch.float64 else values.detach().float()


def _boxes(value: Array, columns: tuple[int, ...]) -> Tensor:
    boxes = _checks.tensor("boxes", value, _checks.FLOATS)
    if boxes.ndim != 2 or boxes.shape[1] not in columns:
        widths = " or ".join(map(str, columns))
        raise ValueError(f"boxes must have shape [N, {widths}], got {list(boxes.shape)}")
    return _widened(boxes)


def _suppress(
    boxes: Tensor, scores: Array, threshold: Any, groups: Array | None, max_keep: int | None
) -> Tensor:
    scores = _checks.tensor("scores", scores, _checks.FLOATS, "N")
    if groups is not None:
        groups = _checks.tensor("groups", groups, _checks.INTEGERS, "N")
    _checks.same_device(boxes=boxes, scores=scores, groups=groups)
    for name, values in (("scores", scores), ("groups", groups)):
        if values is not None and values.shape[0] != boxes.shape[0]:
            raise ValueError(
                f"{name} must have a value for each of {boxes.shape[0]} boxes, "
                f"got {values.shape[0]}"
            )
    if isinstance(threshold, Tensor) and threshold.numel() == 1:
        threshold = threshold.item()
    if not isinstance(threshold, (float, numbers.Real)):
        raise TypeError(f"threshold must be a number, got {threshold!r}")
    limit = 2**63 - 1
    if max_keep is not None:
        limit = _checks.integer("max_keep", max_keep, 0, limit)
    return _nms(boxes, _widened(scores), float(threshold), groups, limit)


def _nms_fake(boxes: Tensor, *_: Any) -> Tensor:
    return boxes.new_empty((dynamic_size(),), dtype=torch.int64)


@operator(_nms_fake)
def _nms(
    boxes: Tensor, scores: Tensor, threshold: float, groups: Tensor | None, max_keep: int
) -> Tensor:
    n = boxes.shape[0]
    _checks.rows("boxes", n)
    if math.isnan(threshold):
        raise ValueError("threshold must be a number, got NaN")
    keep = boxes.new_empty(n, dtype=torch.int64)
    if n == 0:
        return keep
    rows = ranking = boxes.new_empty(n, dtype=torch.int32)
    native.rank_scores(scores.contiguous(), ranking)
    if groups is not None:
        labels, bits = groups.long().contiguous(), 8 * groups.element_size()
        groups, rows = torch.empty_like(keep), torch.empty_like(ranking)
        native.order_by_group(labels, ranking, bits, groups, rows)
    suppressed = boxes.new_empty(n, dtype=torch.uint8)
    threshold = min(max(threshold, -1.0), 1.0)
    native.suppress_boxes(boxes.contiguous(), rows, groups, threshold, max_keep, suppressed)
    return keep[: min(native.list_survivors(suppressed, ranking, keep), max_keep)].clone()

"""Overlaps of boxes, their suppression, and the points inside them."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.clouds import checked_cloud, real_dtype
from voxelops._ops.scatter import widened
from voxelops._runtime import checks
from voxelops._runtime.gradients import Call, Tensors, gradient, no_gradient

Array = Tensor | NDArray[Any]

# What the common volume is divided by, numbered as in include/voxelops/boxes/overlap.h.
_UNION, _FIRST, _SECOND, _NONE = range(4)
_MODES = {"iou": _UNION, "iof": _FIRST, "overlap": _NONE}


def box_iou(a: Array, b: Array, *, aligned: bool = False, mode: str = "iou") -> Tensor:
    """The overlaps [..., N, M] of axis-aligned boxes (x1, y1, x2, y2), with gradients for both.

    Args:
        a: [..., N, 4].
        b: [..., M, 4]. Leading dimensions broadcast.
        aligned: Pairs row i with row i, which gives [..., N].
        mode: The common area is divided by the union ("iou"), by the area of `a` ("iof") or by
            nothing ("overlap").

    ```python
    voxelops.box_iou(torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[0.0, 0, 2, 1]])).item()  # 0.5
    ```
    """
    return _overlaps(a, b, 4, aligned, mode)


def box_iou_rotated(a: Array, b: Array, *, aligned: bool = False, mode: str = "iou") -> Tensor:
    """`box_iou` for [..., 5] boxes (cx, cy, w, h, angle), in radians from +x towards +y.

    ```python
    voxelops.box_iou_rotated(torch.rand(10, 5), torch.rand(20, 5))  # [10, 20]
    ```
    """
    return _overlaps(a, b, 5, aligned, mode)


def box_iou_3d(a: Array, b: Array, *, aligned: bool = False, mode: str = "iou") -> Tensor:
    """`box_iou` for the volumes of [..., 7] boxes (cx, cy, cz, dx, dy, dz, yaw), z at the centre.

    ```python
    voxelops.box_iou_3d(torch.rand(10, 7), torch.rand(10, 7), aligned=True)  # [10]
    ```
    """
    return _overlaps(a, b, 7, aligned, mode)


def points_in_boxes(points: Array, boxes: Array, *, mode: str = "first") -> Tensor:
    """Which box holds each point. A box includes its top and bottom faces, and not its sides.

    Args:
        points: [..., N, 3 or more].
        boxes: [..., M, 7], or [..., M, 5] to look at x and y alone.
        mode: "first" gives each point's first box or -1, as int64 [..., N]. "all" gives bool
            [..., N, M].

    ```python
    voxelops.points_in_boxes(torch.rand(100, 3), torch.rand(5, 7))  # [100]
    ```
    """
    checks.choice("mode", mode, ("first", "all"))
    points, boxes = checked_cloud("points", points), checked_boxes("boxes", boxes, (5, 7))
    find = _kernels.boxes_holding if mode == "all" else _kernels.first_box
    return _batched(find, *_paired(points=points.detach(), boxes=boxes.detach()))


def checked_boxes(name: str, value: Any, columns: tuple[int, ...], batched: bool = True) -> Tensor:
    boxes = checks.tensor(name, value, checks.FLOATS)
    if boxes.ndim < 2 or (boxes.ndim > 2 and not batched) or boxes.shape[-1] not in columns:
        rows, widths = "..., N" if batched else "N", " or ".join(map(str, columns))
        raise ValueError(f"{name} must have shape [{rows}, {widths}], got {list(boxes.shape)}")
    return boxes


def _paired(**tensors: Tensor) -> tuple[Tensor, Tensor]:
    """Both tensors in float32 or float64, with the same leading dimensions."""
    a, b = tensors.values()
    dtype = real_dtype(a, b)
    if a.dtype != dtype or b.dtype != dtype:
        a, b = a.to(dtype), b.to(dtype)
    if a.shape[:-2] == b.shape[:-2]:
        return a, b
    sizes = zip(reversed(a.shape[:-2]), reversed(b.shape[:-2]), strict=False)
    if any(p != q and p != 1 and q != 1 for p, q in sizes):
        raise ValueError(
            f"the leading dimensions of {' and '.join(tensors)} must broadcast, "
            f"got shapes {list(a.shape)} and {list(b.shape)}"
        )
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return a.expand(*batch, -1, -1), b.expand(*batch, -1, -1)


def _overlaps(a: Array, b: Array, columns: int, aligned: bool, mode: str) -> Tensor:
    checks.choice("mode", mode, tuple(_MODES))
    a, b = checked_boxes("a", a, (columns,)), checked_boxes("b", b, (columns,))
    result = _batched(_kernels.box_overlaps, *_paired(a=a, b=b), bool(aligned), _MODES[mode])
    return result.to(a.dtype) if a.dtype == b.dtype != result.dtype else result


def _batched(op: Callable[..., Tensor], a: Tensor, b: Tensor, *options: Any) -> Tensor:
    """Native ops take up to 8 axes, so more leading ones go in as one."""
    if a.ndim <= 8:
        return op(a, b, *options)
    result = op(a.flatten(0, -3), b.flatten(0, -3), *options)
    return result.view(*a.shape[:-2], *result.shape[1:])


@gradient(_kernels.box_overlaps, ("a", "b"))
def _(call: Call, grad: Tensor) -> Tensors:
    a, b, aligned, grad = call.a, call.b, call.aligned, grad.contiguous()
    mirrored = _SECOND if call.mode == _FIRST else call.mode
    slopes = _kernels.box_gradients
    return {
        "a": slopes(a, b, aligned, call.mode, False, grad) if call.needs["a"] else None,
        "b": slopes(b, a, aligned, mirrored, True, grad) if call.needs["b"] else None,
    }


no_gradient(_kernels.box_gradients, "box overlaps have first derivatives only")


def nms(
    boxes: Array,
    scores: Array,
    threshold: float,
    *,
    groups: Array | None = None,
    max_keep: int | None = None,
    offset: int = 0,
) -> Tensor:
    """The int64 indices of the boxes that survive non-maximum suppression, best first.

    Args:
        boxes: [N, 4], as (x1, y1, x2, y2).
        scores: [N]. Equal ones keep index order, and NaN ranks last.
        threshold: A kept box suppresses later ones whose IoU with it is above this.
        groups: Integer [N], such as the classes. Only boxes of one group compete.
        max_keep: Counts over all groups.
        offset: 1 makes a side `x2 - x1 + 1` long.

    ```python
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 11, 11]])
    voxelops.nms(boxes, torch.tensor([0.8, 0.9]), 0.5).tolist()  # [1]
    ```
    """
    boxes = widened(checked_boxes("boxes", boxes, (4,), batched=False).detach())
    if checks.integer("offset", offset, 0, 1):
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
    """`nms` for rotated [N, 5] boxes, or for [N, 7] ones as seen from above.

    ```python
    voxelops.nms_rotated(torch.rand(100, 7), torch.rand(100), 0.1, max_keep=20)
    ```
    """
    boxes = widened(checked_boxes("boxes", boxes, (5, 7), batched=False).detach())
    if boxes.shape[1] == 7:
        boxes = torch.cat([boxes[:, :2], boxes[:, 3:5], boxes[:, 6:]], 1)
    return _suppress(boxes, scores, threshold, groups, max_keep)


def _suppress(
    boxes: Tensor, scores: Array, threshold: Any, groups: Array | None, max_keep: int | None
) -> Tensor:
    scores = checks.tensor("scores", scores, checks.FLOATS, "N")
    if groups is not None:
        groups = checks.tensor("groups", groups, checks.INTEGERS, "N")
    if isinstance(threshold, Tensor) and threshold.numel() == 1:
        threshold = threshold.item()
    threshold = checks.number("threshold", threshold)
    limit = 2**63 - 1
    if max_keep is not None:
        limit = checks.integer("max_keep", max_keep, 0, limit)
    return _kernels.nms(boxes, widened(scores.detach()), threshold, groups, limit)

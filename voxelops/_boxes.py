"""Overlaps of boxes, and the points inside them."""

import math
from typing import Any, NoReturn

import torch
from numpy.typing import NDArray
from torch import Tensor

from voxelops import _checks
from voxelops._library import operator
from voxelops._native import native

Array = Tensor | NDArray[Any]

# What the common volume is divided by, numbered as in include/voxelops/boxes.h.
_UNION, _FIRST, _SECOND, _NONE = range(4)
_MODES = {"iou": _UNION, "iof": _FIRST, "overlap": _NONE}


def box_iou(a: Array, b: Array, *, aligned: bool = False, mode: str = "iou") -> Tensor:
    """The overlaps of axis-aligned boxes (x1, y1, x2, y2), [..., N, 4] with [..., M, 4].

    The result is [..., N, M], or [..., N] for `aligned` pairs. The common area is divided by the
    union ("iou"), by the area of `a` ("iof") or by nothing ("overlap"). Leading dimensions
    broadcast, and both arguments are differentiable.
    """
    return _overlaps(a, b, 4, aligned, mode)


def box_iou_rotated(a: Array, b: Array, *, aligned: bool = False, mode: str = "iou") -> Tensor:
    """`box_iou` for (cx, cy, w, h, angle), with the angle in radians from +x towards +y."""
    return _overlaps(a, b, 5, aligned, mode)


def box_iou_3d(a: Array, b: Array, *, aligned: bool = False, mode: str = "iou") -> Tensor:
    """`box_iou` for the volumes of (cx, cy, cz, dx, dy, dz, yaw), with z at the centre."""
    return _overlaps(a, b, 7, aligned, mode)


def points_in_boxes(points: Array, boxes: Array, *, mode: str = "first") -> Tensor:
    """For [..., N, 3 or more] points and [..., M, 7] boxes, each point's first box or -1.

    That is int64 [..., N]; `mode="all"` gives bool [..., N, M]. A box includes its top and bottom
    faces and not its sides. Boxes of 5 columns look at x and y alone.
    """
    _checks.choice("mode", mode, ("first", "all"))
    points = _checks.tensor("points", points, _checks.FLOATS)
    boxes = checked_boxes("boxes", boxes, (5, 7))
    axes = 2 if boxes.shape[-1] == 5 else 3
    if points.ndim < 2 or points.shape[-1] < axes:
        raise ValueError(
            f"points must have shape [..., N, {axes} or more], got {list(points.shape)}"
        )
    return _points_in_boxes(*_paired(points=points.detach(), boxes=boxes.detach()), mode == "all")


def checked_boxes(name: str, value: Any, columns: tuple[int, ...]) -> Tensor:
    boxes = _checks.tensor(name, value, _checks.FLOATS)
    if boxes.ndim < 2 or boxes.shape[-1] not in columns:
        widths = " or ".join(map(str, columns))
        raise ValueError(f"{name} must have shape [..., N, {widths}], got {list(boxes.shape)}")
    return boxes


def _paired(**tensors: Tensor) -> tuple[Tensor, Tensor]:
    """Both tensors in float32 or float64, with the same leading dimensions."""
    _checks.same_device(**tensors)
    a, b = tensors.values()
    dtype = torch.float64 if torch.float64 in (a.dtype, b.dtype) else torch.float32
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
    _checks.choice("mode", mode, tuple(_MODES))
    a, b = checked_boxes("a", a, (columns,)), checked_boxes("b", b, (columns,))
    if aligned and a.shape[-2] != b.shape[-2]:
        raise ValueError(
            f"aligned a and b must hold equally many boxes, got {a.shape[-2]} and {b.shape[-2]}"
        )
    result = _box_overlaps(*_paired(a=a, b=b), bool(aligned), _MODES[mode])
    return result.to(a.dtype) if a.dtype == b.dtype != result.dtype else result


def _batched(rows: Tensor) -> Tensor:
    """[..., N, C] as the kernels take it: contiguous, with one leading dimension."""
    return rows.contiguous().view(math.prod(rows.shape[:-2]), *rows.shape[-2:])


def _box_overlaps_fake(a: Tensor, b: Tensor, aligned: bool, *_: Any) -> Tensor:
    return a.new_empty(a.shape[:-1] if aligned else (*a.shape[:-1], b.shape[-2]))


def _box_overlaps_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, ctx.aligned, ctx.mode = inputs
    ctx.save_for_backward(a, b)


def _box_overlaps_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    a, b = ctx.saved_tensors
    needs_a, needs_b = ctx.needs_input_grad[:2]
    grad, mirrored = grad.contiguous(), _SECOND if ctx.mode == _FIRST else ctx.mode
    return (
        _box_gradients(a, b, ctx.aligned, ctx.mode, False, grad) if needs_a else None,
        _box_gradients(b, a, ctx.aligned, mirrored, True, grad) if needs_b else None,
        None,
        None,
    )


@operator(_box_overlaps_fake, backward=_box_overlaps_backward, setup=_box_overlaps_setup)
def _box_overlaps(a: Tensor, b: Tensor, aligned: bool, mode: int) -> Tensor:
    _checks.rows("a", a.shape[-2])
    _checks.rows("b", b.shape[-2])
    out = _box_overlaps_fake(a, b, aligned)
    if out.numel():
        native.box_overlaps(_batched(a), _batched(b), aligned, mode, out.view(-1))
    return out


def _box_gradients_fake(a: Tensor, *_: Any) -> Tensor:
    return a.new_empty(a.shape)


def _no_second_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError("box overlaps have first derivatives only")


@operator(_box_gradients_fake, backward=_no_second_derivative)
def _box_gradients(
    a: Tensor, b: Tensor, aligned: bool, mode: int, transposed: bool, grad: Tensor
) -> Tensor:
    if not grad.numel():
        return a.new_zeros(a.shape)
    out, weights = _box_gradients_fake(a), grad.contiguous().view(-1)
    native.box_gradients(_batched(a), _batched(b), aligned, mode, transposed, weights, out.view(-1))
    return out


def _points_in_boxes_fake(points: Tensor, boxes: Tensor, every: bool) -> Tensor:
    if every:
        return points.new_empty((*points.shape[:-1], boxes.shape[-2]), dtype=torch.bool)
    return points.new_empty(points.shape[:-1], dtype=torch.int64)


@operator(_points_in_boxes_fake)
def _points_in_boxes(points: Tensor, boxes: Tensor, every: bool) -> Tensor:
    _checks.rows("points", points.shape[-2])
    _checks.rows("boxes", boxes.shape[-2])
    out = _points_in_boxes_fake(points, boxes, every)
    if out.numel():
        first, matrix = (None, out.view(-1)) if every else (out.view(-1), None)
        native.points_in_boxes(_batched(points), _batched(boxes), first, matrix)
    return out

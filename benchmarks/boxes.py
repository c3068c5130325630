"""Box overlaps and NMS, beside OpenCV, and beside torchvision where it is installed."""

import importlib
import importlib.util
import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import cv2
import torch
from torch import Tensor

import voxelops
from benchmarks.harness import Call, Case, copy_floor

H100_ALIGNED_MS = 0.05


def cars(count: int) -> Tensor:
    """Car-sized rotated boxes over 70 × 70 m."""
    low, span = torch.tensor([[0, 0, 3.5, 1.5, -torch.pi], [70, 70, 1.5, 0.5, 2 * torch.pi]])
    return torch.addcmul(low, span, torch.rand(count, 5))


def detections(count: int) -> Tensor:
    """Axis-aligned boxes of 10 to 110 pixels in an image of 1000 × 1000."""
    corner = 1000 * torch.rand(count, 2)
    return torch.cat([corner, corner + 10 + 100 * torch.rand(count, 2)], 1)


def _rectangles(boxes: Tensor) -> list[Any]:
    """OpenCV's form, made outside the timed call."""
    rows = boxes.reshape(-1, 5).tolist()
    return [((x, y), (w, h), math.degrees(angle)) for x, y, w, h, angle in rows]


def _opencv_iou(p: Any, q: Any) -> float:
    corners = cv2.rotatedRectangleIntersection(p, q)[1]
    common = 0.0 if corners is None else float(cv2.contourArea(corners))
    return float(common / (p[1][0] * p[1][1] + q[1][0] * q[1][1] - common))


def _opencv_scene(a: Tensor, b: Tensor) -> Call:
    """Only the pairs whose circles meet go to OpenCV, as a careful user would have it."""
    first, second, p, q = _rectangles(a), _rectangles(b), a.cpu(), b.cpu()

    def run() -> Tensor:
        reach = (p[:, 2:4].norm(dim=1)[:, None] + q[:, 2:4].norm(dim=1)) / 2
        near = torch.cdist(p[:, :2], q[:, :2]) < reach
        values = [_opencv_iou(first[i], second[j]) for i, j in near.nonzero().tolist()]
        return torch.zeros_like(reach).masked_scatter_(near, torch.tensor(values))

    return run


def _with_backward(a: Tensor, b: Tensor) -> Call:
    leaves, grad = (a.clone().requires_grad_(), b.clone().requires_grad_()), a[..., 0].clone()
    return lambda: torch.autograd.grad(
        voxelops.box_iou_rotated(*leaves, aligned=True), leaves, grad
    )


def _agreeing(name: str, ours: Call, peer_name: str, peer: Call, *inputs: Tensor) -> Case:
    mine = torch.as_tensor(ours()).cpu()
    theirs = torch.as_tensor(peer()).cpu().to(mine.dtype).view(mine.shape)
    # OpenCV gives 0 for slivers of about this IoU, where shapely agrees with us.
    torch.testing.assert_close(mine, theirs, rtol=0, atol=1e-3)
    return Case(name, ours, peer_name, peer, copy_floor(*inputs, mine))


def _overlap_cases(device: torch.device) -> Iterator[Case]:
    a, b = torch.rand(2, 100, 1000, 5).to(device)
    aligned = partial(voxelops.box_iou_rotated, a, b, aligned=True)
    pairs, name = (_rectangles(a), _rectangles(b)), "rotated IoU, 100 × 1000 aligned"
    yield (case := _agreeing(name, aligned, "OpenCV", lambda: list(map(_opencv_iou, *pairs)), a, b))
    if device.type == "cuda":
        limit = partial(_wait, H100_ALIGNED_MS)
        yield Case(name, aligned, f"{H100_ALIGNED_MS} ms", limit, case.floor, 1)
    yield Case("rotated IoU with backward", _with_backward(a, b), "", None, copy_floor(*[a, b] * 3))
    rows, columns = cars(1000).to(device), cars(1000).to(device)
    scene, peer = partial(voxelops.box_iou_rotated, rows, columns), _opencv_scene(rows, columns)
    yield _agreeing("rotated IoU, 1000 × 1000 scene", scene, "OpenCV", peer, rows, columns)


def _wait(milliseconds: float) -> None:
    """A time limit, as a peer."""
    deadline = time.perf_counter() + milliseconds / 1000
    while time.perf_counter() < deadline:
        pass


def _scores(count: int) -> Tensor:
    """Distinct and positive, since the peers break ties in their own ways and drop a zero."""
    return (torch.randperm(count) + 1) / count


def cases(device: torch.device) -> Iterator[Case]:
    cv2.setNumThreads(1)
    yield from _overlap_cases(device)
    crowd, scores = cars(4096).to(device), _scores(4096).to(device)
    ours = partial(voxelops.nms_rotated, crowd, scores, 0.1)
    peer = partial(cv2.dnn.NMSBoxesRotated, _rectangles(crowd), scores.tolist(), 0, 0.1)
    yield _agreeing("rotated NMS, 4,096 boxes", ours, "OpenCV", peer, crowd, scores)

    boxes, scores = detections(20_000).to(device), _scores(20_000).to(device)
    name, ours = "NMS, 20,000 boxes", partial(voxelops.nms, boxes, scores, 0.5)
    sized = torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1).tolist()
    suppress = partial(cv2.dnn.NMSBoxes, sized, scores.tolist(), 0, 0.5)
    yield _agreeing(name, ours, "OpenCV", suppress, boxes, scores)
    if importlib.util.find_spec("torchvision"):
        suppress = partial(importlib.import_module("torchvision.ops").nms, boxes, scores, 0.5)
        yield _agreeing(name, ours, "torchvision", suppress, boxes, scores)

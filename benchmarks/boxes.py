"""Box overlaps and NMS, beside shapely and NumPy, and beside mmcv and torchvision if installed."""

import importlib
import importlib.util
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import shapely
import torch
from numpy.typing import NDArray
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


def shapely_iou(a: Tensor, b: Tensor) -> NDArray[np.float64]:
    def polygons(boxes: Tensor) -> Any:
        x, y, w, h, angle = boxes.reshape(-1, 5, 1).double().numpy().transpose(1, 0, 2)
        u, v = w * [0.5, -0.5, -0.5, 0.5], h * [0.5, 0.5, -0.5, -0.5]
        cos, sin = np.cos(angle), np.sin(angle)
        return shapely.polygons(np.stack([x + u * cos - v * sin, y + u * sin + v * cos], -1))

    p, q = polygons(a), polygons(b)
    common = shapely.area(shapely.intersection(p, q))
    return np.asarray(common / (shapely.area(p) + shapely.area(q) - common))


def numpy_nms(boxes: NDArray[Any], scores: NDArray[Any], threshold: float) -> list[int]:
    x1, y1, x2, y2 = np.ascontiguousarray(boxes.T)
    areas = (x2 - x1) * (y2 - y1)
    rest, keep = np.argsort(-scores, kind="stable"), []
    while rest.size:
        best, rest = rest[0], rest[1:]
        keep.append(int(best))
        w = (np.minimum(x2[best], x2[rest]) - np.maximum(x1[best], x1[rest])).clip(0)
        h = (np.minimum(y2[best], y2[rest]) - np.maximum(y1[best], y1[rest])).clip(0)
        rest = rest[w * h / (areas[best] + areas[rest] - w * h) <= threshold]
    return keep


def _peer_ops(package: str, needs: str) -> Any:
    """The package's ops if it is installed with its compiled part, or None."""
    if importlib.util.find_spec(package) and importlib.util.find_spec(needs):
        return importlib.import_module(f"{package}.ops")
    return None


def _with_backward(a: Tensor, b: Tensor) -> Call:
    leaves, grad = (a.clone().requires_grad_(), b.clone().requires_grad_()), a[..., 0].clone()
    return lambda: torch.autograd.grad(
        voxelops.box_iou_rotated(*leaves, aligned=True), leaves, grad
    )


def _rotated_cases(device: torch.device) -> Iterator[Case]:
    a, b = torch.rand(2, 100, 1000, 5).to(device)
    rows, columns, crowd = cars(1000).to(device), cars(1000).to(device), cars(4096).to(device)
    scores = torch.rand(4096).to(device)
    aligned = partial(voxelops.box_iou_rotated, a, b, aligned=True)
    scene = partial(voxelops.box_iou_rotated, rows, columns)
    suppress = partial(voxelops.nms_rotated, crowd, scores, 0.1)
    # One yardstick for all rows, since shapely has no gradient and no NMS.
    yardstick = partial(shapely_iou, a.cpu(), b.cpu())
    np.testing.assert_allclose(aligned().cpu().flatten(), yardstick(), rtol=0, atol=1e-5)
    work: list[tuple[str, Call, Call, float]] = [
        ("rotated IoU, 100 × 1000 aligned", aligned, copy_floor(a, b, aligned()), 300),
        ("rotated IoU with backward", _with_backward(a, b), copy_floor(a, b, a, b, a, b), 100),
        ("rotated IoU, 1000 × 1000 scene", scene, copy_floor(rows, columns, scene()), 300),
        ("rotated NMS, 4,096 boxes", suppress, copy_floor(crowd, scores), 300),
    ]
    for name, ours, floor, target in work:
        goal = target if device.type == "cpu" else None
        yield Case(name, ours, "shapely, 100,000 pairs", yardstick, floor, goal)
    if mmcv := _peer_ops("mmcv", "mmcv._ext"):
        peers = {
            0: partial(mmcv.box_iou_rotated, a.view(-1, 5), b.view(-1, 5), aligned=True),
            2: partial(mmcv.box_iou_rotated, rows, columns),
            3: partial(mmcv.nms_rotated, crowd, scores, 0.1),
        }
        for number, peer in peers.items():
            name, ours, floor, _ = work[number]
            yield Case(name, ours, "mmcv", peer, floor)
    if device.type == "cuda":
        name, ours, floor, _ = work[0]
        yield Case(name, ours, f"{H100_ALIGNED_MS} ms", partial(_wait, H100_ALIGNED_MS), floor, 1)


def _wait(milliseconds: float) -> None:
    """A time limit, as a peer."""
    deadline = time.perf_counter() + milliseconds / 1000
    while time.perf_counter() < deadline:
        pass


def cases(device: torch.device) -> Iterator[Case]:
    yield from _rotated_cases(device)
    boxes, scores = detections(20_000).to(device), torch.rand(20_000).to(device)
    name, floor = "NMS, 20,000 boxes", copy_floor(boxes, scores)
    ours = partial(voxelops.nms, boxes, scores, 0.5)
    loop = partial(numpy_nms, boxes.cpu().numpy(), scores.cpu().numpy(), 0.5)
    np.testing.assert_array_equal(ours().cpu(), loop())
    on_cpu = device.type == "cpu"
    yield Case(name, ours, "NumPy", loop, floor, 10 if on_cpu else None)
    if torchvision := _peer_ops("torchvision", "torchvision"):
        peer = partial(torchvision.nms, boxes, scores, 0.5)
        yield Case(name, ours, "torchvision", peer, floor, None if on_cpu else 1)

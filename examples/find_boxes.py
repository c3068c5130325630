"""A fully sparse detector learns to find cars and poles in simulated streets, and is exported."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor
from tqdm import trange

import voxelops
from voxelops.models import Detections, SparseDetector
from voxelops.scans import CLASSES, simulate_boxes, simulate_scan

OVERLAPS = {"car": 0.5, "pole": 0.1}
"""The classes to find, and the IoU in 3D at which a box counts as found."""


class Street(NamedTuple):
    points: Tensor
    boxes: Tensor
    labels: Tensor


def street(seed: int) -> Street:
    """Within 30 m of the sensor, with the boxes that at least ten of its rays hit."""
    points = torch.from_numpy(simulate_scan(seed, beams=40, steps=720)[0][:, :3])
    boxes, classes = map(torch.from_numpy, simulate_boxes(seed))
    labels = torch.tensor([[*OVERLAPS].index(n) if n in OVERLAPS else -1 for n in CLASSES])[classes]
    points = points[points.norm(dim=1) < 30]
    hits = voxelops.points_in_boxes(points, boxes, mode="all").sum(0)
    seen = (labels >= 0) & (hits >= 10)
    return Street(points, boxes[seen], labels[seen])


def turned(scene: Street, angle: float) -> Street:
    cos, sin = math.cos(angle), math.sin(angle)
    turn = torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    boxes = torch.cat(
        [scene.boxes[:, :3] @ turn, scene.boxes[:, 3:6], scene.boxes[:, 6:] + angle], 1
    )
    return Street(scene.points @ turn, boxes, scene.labels)


def train(model: SparseDetector, streets: Sequence[Street], steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for _ in (bar := trange(steps, desc="training")):
        # All boxes of a street face one way, which batch norms would cancel in a batch of one.
        draws = zip(torch.randint(len(streets), (4,)).tolist(), torch.rand(4).tolist(), strict=True)
        batch = [turned(streets[index], angle - 0.5) for index, angle in draws]
        loss = model.loss(*zip(*batch, strict=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


def average_precision(
    found: Sequence[Detections], streets: Sequence[Street], label: int, overlap: float
) -> float:
    """The mean of the best precision at each of 40 recalls, as KITTI's benchmark takes it."""
    ranked, objects = [], 0
    for (boxes, scores, labels), truth in zip(found, streets, strict=True):
        ious = voxelops.box_iou_3d(boxes[labels == label], truth.boxes[truth.labels == label])
        objects += ious.shape[1]
        for score, row in zip(scores[labels == label].tolist(), ious, strict=True):
            if hit := bool((row >= overlap).any()):
                ious[:, row.argmax()] = 0  # an object is found once
            ranked.append((score, hit))
    hits = torch.tensor([hit for _, hit in sorted(ranked, key=lambda pair: -pair[0])]).cumsum(0)
    precision = (hits / torch.arange(1, len(hits) + 1)).tolist()
    pairs = list(zip(precision, hits.tolist(), strict=True))
    best = (max((p for p, n in pairs if 40 * n >= r * objects), default=0) for r in range(1, 41))
    return float(sum(best) / 40)


def draw(scene: Street, found: Detections, path: Path) -> None:
    figure = Figure(figsize=(10, 8), layout="constrained")
    axes = figure.add_subplot(aspect="equal", xlabel="x, m", ylabel="y, m")
    axes.set_title("A held-out street: true boxes in green, and those found in red")
    axes.scatter(scene.points[:, 0], scene.points[:, 1], s=1, c="0.5", lw=0)
    for boxes, colour in ((scene.boxes, "green"), (found.boxes[found.scores > 0.3], "red")):
        for x, y, _, dx, dy, _, yaw in boxes.tolist():
            corner, angle = (x - dx / 2, y - dy / 2), math.degrees(yaw)
            shape = Rectangle(corner, dx, dy, angle=angle, rotation_point="center")
            shape.set(fill=False, color=colour)
            axes.add_patch(shape)
    figure.savefig(path, dpi=120)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.find_boxes", description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--streets", type=int, default=32, help="to simulate and train on")
    parser.add_argument("--onnx", type=Path, default=Path("detector.onnx"))
    parser.add_argument("--out", type=Path, default=Path("boxes.png"))
    args = parser.parse_args(argv)
    if min(args.steps, args.streets) < 1:
        parser.error("--steps and --streets must be at least 1")
    if not args.out.parent.is_dir() or not args.onnx.parent.is_dir():
        parser.error("--out and --onnx must be in folders that exist")

    torch.manual_seed(0)
    streets = [street(seed) for seed in trange(args.streets + 8, desc="simulating")]
    held_out = [turned(scene, 0.1 * number - 0.35) for number, scene in enumerate(streets[:8])]
    model = SparseDetector(3, len(OVERLAPS))
    train(model, streets[8:], args.steps)
    frozen = voxelops.freeze(model.eval())
    with torch.no_grad():
        found = [frozen(scene.points) for scene in held_out]
    for label, (name, overlap) in enumerate(OVERLAPS.items()):
        score = average_precision(found, held_out, label, overlap)
        print(f"{name}: held-out AP {score:.3f} at an IoU of {overlap}")
    draw(held_out[0], found[0], args.out)
    voxelops.onnx.export(frozen, (held_out[0].points,), args.onnx)
    print(f"saved {args.out} and {args.onnx}")


if __name__ == "__main__":
    main()

"""Fit rotated boxes to targets by gradient descent on an IoU loss, and draw before and after."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

import voxelops


def make_targets() -> Tensor:
    """Twelve car-sized boxes on a grid, with any heading."""
    centres = 7 * torch.cartesian_prod(torch.arange(4.0), torch.arange(3.0))
    sizes = torch.tensor([4.2, 1.8]) * (0.8 + 0.4 * torch.rand(12, 2))
    return torch.cat([centres, sizes, 2 * torch.pi * torch.rand(12, 1)], 1)


def fit(start: Tensor, targets: Tensor, steps: int) -> Tensor:
    """The IoU has a gradient only where boxes overlap, so each must start on its target."""
    boxes = start.clone().requires_grad_()
    optimizer = torch.optim.Adam([boxes], lr=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        loss = (1 - voxelops.box_iou_rotated(boxes, targets, aligned=True)).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return boxes.detach()


def draw(axes: Axes, boxes: Tensor, *, filled: bool) -> None:
    for x, y, w, h, angle in boxes.tolist():
        patch = Rectangle((x - w / 2, y - h / 2), w, h, rotation_point="center")
        patch.set(angle=math.degrees(angle), fill=filled, color="0.8" if filled else "tab:blue")
        axes.add_patch(patch)


def main(argv: Sequence[str] | None = None) -> float:
    """Returns the mean IoU after fitting."""
    parser = argparse.ArgumentParser(prog="python -m examples.fit_boxes", description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--output", type=Path, default=Path("fit_boxes.png"))
    args = parser.parse_args(argv)

    torch.manual_seed(0)
    targets = make_targets().to(args.device)
    spread = targets.new_tensor([1.2, 1.2, 1.5, 0.8, 1.0])
    start = targets + spread * (2 * torch.rand_like(targets) - 1)
    stages = {"Before": start, "After": fit(start, targets, args.steps)}

    figure = Figure(figsize=(11, 4.4), layout="constrained")
    for axes, (name, boxes) in zip(figure.subplots(1, 2), stages.items(), strict=True):
        iou = voxelops.box_iou_rotated(boxes, targets, aligned=True).mean().item()
        print(f"{name}: mean IoU {iou:.3f}")
        draw(axes, targets, filled=True)
        draw(axes, boxes, filled=False)
        axes.set(title=f"{name}: mean IoU {iou:.3f}", xlim=(-4, 25), ylim=(-4, 18), aspect="equal")
    figure.savefig(args.output, dpi=90)
    print(f"Saved {args.output}")
    return float(iou)


if __name__ == "__main__":
    main()

"""Train a small PointNet++ to tell which points of a scene lie on a ball, a box or a ring."""

import argparse
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import normalize
from tqdm import trange

import voxelops

COLOURS = {"ball": "tab:blue", "box": "tab:orange", "ring": "tab:green"}
SHAPES, POINTS = 4, 192  # in a scene, and on a shape


def scenes(count: int) -> tuple[Tensor, Tensor]:
    """Points [count, N, 3] on shapes of any kind, size and pose, and each point's kind."""
    noise = torch.randn(count, SHAPES, POINTS, 3)
    circle = normalize(noise * torch.tensor([1, 1, 0]), dim=3)
    angles = 2 * torch.pi * torch.rand(count, SHAPES, POINTS, 1)
    ring = circle * (0.8 + 0.25 * angles.cos()) + 0.25 * angles.sin() * torch.tensor([0, 0, 1])
    surfaces = torch.stack([normalize(noise, dim=3), 0.7 * normalize(noise, torch.inf, 3), ring])
    kinds = torch.randint(len(COLOURS), (count, SHAPES))
    shapes = surfaces.take_along_dim(kinds[None, :, :, None, None], 0)[0]
    turns = torch.linalg.qr(torch.randn(count, SHAPES, 3, 3)).Q
    sizes = 0.8 + 0.3 * torch.rand(count, SHAPES, 1, 1)
    places = 2.4 * torch.tensor([[0, 0, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]])[:, None]
    points: Tensor = shapes @ turns * sizes + places
    return points.flatten(1, 2), kinds.repeat_interleave(POINTS, 1)


class PointMLP(nn.Module):
    """The same layers for every row of [..., C]."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for a, b in pairwise(widths):
            self.layers.extend([nn.Linear(a, b, bias=False), nn.BatchNorm1d(b), nn.ReLU()])

    def forward(self, x: Tensor) -> Tensor:
        rows: Tensor = self.layers(x.flatten(0, -2))
        return rows.view(*x.shape[:-1], rows.shape[1])


class SetAbstraction(nn.Module):
    """Picks well-spread centres, and describes each by the points in a ball around it."""

    def __init__(self, centres: int, radius: float, channels: int, width: int) -> None:
        super().__init__()
        self.centres, self.radius, self.mlp = centres, radius, PointMLP(4 + channels, width, width)

    def forward(self, points: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        centres = voxelops.group_points(points, voxelops.farthest_points(points, self.centres))
        near = voxelops.ball_query(points, centres, self.radius, 24, order="nearest")
        near = near.where(near >= 0, near[..., :1])  # a repeated point does not change a maximum
        steps = (voxelops.group_points(points, near) - centres[:, :, None]) / self.radius
        parts = [steps, steps.norm(dim=3, keepdim=True), voxelops.group_points(features, near)]
        return centres, self.mlp(torch.cat(parts, 3)).amax(2)


class PointNet2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine, self.coarse = SetAbstraction(96, 0.7, 0, 32), SetAbstraction(24, 1.5, 32, 64)
        self.merge, self.head = PointMLP(64 + 32, 64), nn.Linear(64, len(COLOURS))

    def forward(self, points: Tensor) -> Tensor:
        centres, fine = self.fine(points, points[..., :0])
        sparse, coarse = self.coarse(centres, fine)
        merged = self.merge(torch.cat([voxelops.interpolate(coarse, sparse, centres), fine], 2))
        return voxelops.interpolate(self.head(merged), centres, points)


def draw(points: Tensor, panels: dict[str, Tensor], path: Path) -> None:
    figure = Figure(figsize=(10, 5.4), layout="constrained")
    for axes, (title, kinds) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for kind, (name, colour) in enumerate(COLOURS.items()):
            axes.scatter(*points[kinds == kind, :2].T, s=12, c=colour, lw=0, label=name)
        axes.set(aspect="equal", title=title, xticks=[], yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.pointnet", description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("pointnet.png"))
    args = parser.parse_args(argv)
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    torch.manual_seed(0)
    held_out, truth = scenes(16)
    model = PointNet2().to(args.device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
    for _ in (bar := trange(args.steps, desc="training")):
        points, kinds = (tensor.to(args.device) for tensor in scenes(4))
        loss = nn.functional.cross_entropy(model(points).mT, kinds)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    with torch.inference_mode():
        predicted = model.eval()(held_out.to(args.device)).argmax(2).cpu()
    print(f"held-out accuracy {(predicted == truth).float().mean():.3f}")
    varied = max(range(len(truth)), key=lambda at: len(truth[at].unique()))
    panels = {"A held-out scene, from above": truth[varied], "Predicted": predicted[varied]}
    draw(held_out[varied], panels, args.out)
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()

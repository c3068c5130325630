"""A small sparse U-Net learns to segment simulated scans, in about a minute on a laptop's CPU."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import trange

import voxelops
from examples.scans import CLASSES, simulate_scan
from voxelops import SparseTensor, nn

GRID = voxelops.VoxelGrid((0.25, 0.25, 0.25), (-40, -28, -2.1, 40, 28, 1.9))
COLOURS = ("0.75", "tab:orange", "tab:blue", "tab:red")


class Sample(NamedTuple):
    means: Tensor
    coords: Tensor
    labels: Tensor

    def tensor(self) -> SparseTensor:
        """Height and intensity only: the network has to learn shapes, not where things stand."""
        features = torch.nn.functional.pad(self.means[:, 2:], (0, 1), value=1.0)
        return SparseTensor(features, self.coords, GRID.shape, batch_size=1)


def sample(seed: int) -> Sample:
    points, labels = map(torch.from_numpy, simulate_scan(seed, beams=40, steps=720))
    voxels = voxelops.voxelize(points, GRID, max_points=None, reduce="mean")
    votes = torch.nn.functional.one_hot(labels, len(CLASSES)).float()
    votes = voxelops.scatter(votes, voxels.point_voxel, len(voxels.coords))
    return Sample(voxels.features, voxels.coords, votes.argmax(1))


def block(conv: torch.nn.Module, channels: int) -> nn.SparseSequential:
    return nn.SparseSequential(conv, torch.nn.BatchNorm1d(channels), torch.nn.ReLU())


class Level(nn.SparseModule):
    """Down to the inner levels and back, around a skip connection."""

    def __init__(self, channels: int, *inner: int) -> None:
        super().__init__()
        self.before = block(nn.SubMConv3d(channels, channels, 3, bias=False), channels)
        self.inner = None
        if inner:
            self.inner = nn.SparseSequential(
                block(nn.SparseConv3d(channels, inner[0], 2, stride=2, bias=False), inner[0]),
                Level(*inner),
                block(nn.SparseInverseConv3d(inner[0], channels, 2, bias=False), channels),
            )
        self.after = block(nn.SubMConv3d(channels, channels, 3, bias=False), channels)

    def forward(self, x: SparseTensor) -> SparseTensor:
        x = self.before(x)
        out: SparseTensor = self.after(x if self.inner is None else x + self.inner(x))
        return out


def unet() -> nn.SparseSequential:
    stem = block(nn.SubMConv3d(3, 16, 3, bias=False), 16)
    return nn.SparseSequential(stem, Level(16, 32, 48), torch.nn.Linear(16, len(CLASSES)))


def draw(scan: Sample, predicted: Tensor, path: Path) -> None:
    figure = Figure(figsize=(13, 5), layout="constrained")
    panels = {"A held-out scan": scan.labels, "Predicted": predicted}
    for axes, (title, labels) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        for label, (name, colour) in enumerate(zip(CLASSES, COLOURS, strict=True)):
            axes.scatter(*scan.means[labels == label, :2].T, s=3, c=colour, lw=0, label=name)
        axes.set(aspect="equal", title=title, xlabel="x, m", ylabel="y, m")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, markerscale=4
    )
    figure.savefig(path, dpi=120)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.segment", description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--scans", type=int, default=24, help="to train on")
    parser.add_argument("--out", type=Path, default=Path("segmentation.png"))
    args = parser.parse_args(argv)
    if min(args.steps, args.scans) < 1:
        parser.error("--steps and --scans must be at least 1")

    torch.manual_seed(0)
    scans = [sample(seed) for seed in trange(args.scans + 4, desc="simulating")]
    held_out, training, model = scans[:4], scans[4:], unet()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=args.steps)
    for step in (bar := trange(args.steps, desc="training")):
        scan = training[step % len(training)]
        loss = torch.nn.functional.cross_entropy(model(scan.tensor()).features, scan.labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    with torch.inference_mode():
        outputs = [model.eval()(scan.tensor()).features.argmax(1) for scan in held_out]
    predicted, truth = torch.cat(outputs), torch.cat([scan.labels for scan in held_out])
    scores = {
        name: float(
            ((predicted == c) & (truth == c)).sum() / ((predicted == c) | (truth == c)).sum()
        )
        for c, name in enumerate(CLASSES)
    }
    print(f"held-out mean IoU {sum(scores.values()) / len(scores):.3f}:", end=" ")
    print(", ".join(f"{name} {score:.3f}" for name, score in scores.items()))
    draw(held_out[0], outputs[0], args.out)
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()

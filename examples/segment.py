"""A small MinkUNet learns to segment simulated scans, or a folder of labelled ones."""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import tqdm, trange

import voxelops
from examples.files import SUFFIXES, add_columns, read_labelled
from examples.minkunet import minkunet
from examples.scans import CLASSES, grid_for, simulate_scan, unit_of
from voxelops import SparseTensor, nn

GRID = voxelops.VoxelGrid((0.25, 0.25, 0.25), (-40, -28, -2.1, 40, 28, 1.9))  # the simulated scans'


class Sample(NamedTuple):
    """A scan's voxels: the mean of their points' columns, their sites and their classes or -1."""

    means: Tensor
    coords: Tensor
    labels: Tensor
    shape: tuple[int, ...] = GRID.shape

    def tensor(self) -> SparseTensor:
        """Without x and y: the network has to learn shapes, not where things stand."""
        features = torch.nn.functional.pad(self.means[:, 2:].float(), (0, 1), value=1.0)
        return SparseTensor(features, self.coords, self.shape, batch_size=1)


def voxelized(points: Tensor, labels: Tensor, grid: voxelops.VoxelGrid) -> Sample:
    voxels = voxelops.voxelize(points, grid, max_points=None, reduce="mean")
    return Sample(voxels.features, voxels.coords, voxelops.voxel_labels(labels, voxels), grid.shape)


def sample(seed: int) -> Sample:
    points, labels = simulate_scan(seed, beams=40, steps=720)
    return voxelized(torch.from_numpy(points), torch.from_numpy(labels), GRID)


def unet(channels: int = 3, classes: int = len(CLASSES)) -> nn.SparseSequential:
    return minkunet(channels, classes, down=(32, 48), up=(32, 16), blocks=1, stem=(16, 3))


def read_folder(
    folder: Path, columns: int | None, size: float | None, ignore: Sequence[int]
) -> tuple[list[Sample], list[str]]:
    """A sample for each file, and the labels that became the classes."""
    paths = sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")
    if len(paths) < 2:
        raise ValueError(
            f"{folder} must hold two scans or more ({' '.join(SUFFIXES)}), to train on and to "
            f"hold out, got {len(paths)}"
        )
    scans: list[Sample] = []
    for path in tqdm(paths, desc="reading"):
        points, labels = map(torch.from_numpy, read_labelled(path, columns))
        labels[(labels < 0) | torch.isin(labels, labels.new_tensor(ignore))] = -1
        size = 0.1 * unit_of(points) if size is None else size
        scan = voxelized(points, labels, grid_for(points, [size] * 3))
        if scans and points.shape[1] != scans[0].means.shape[1]:
            raise ValueError(f"{path} must have the same columns as {paths[0]}")
        if not (scan.labels >= 0).any():
            raise ValueError(f"{path} has no point with a label that counts")
        if (scan.coords[:, 1:] < 4).all():
            raise ValueError(f"{path} is too small for voxels of {size:g}; lower --voxel-size")
        scan.means[:, 2] -= scan.means[:, 2].median()  # a map's heights are above the sea
        scans.append(scan)
    print(f"{len(scans)} scans in {sum(len(s.coords) for s in scans):,} voxels of {size:g}")

    # Colours, intensities and heights come in any range, and NaN marks a missing value.
    values = torch.cat([scan.means[:, 2:] for scan in scans]).nan_to_num(0, 0, 0)
    spread, mean = torch.std_mean(values, 0)
    classes = torch.cat([scan.labels[scan.labels >= 0] for scan in scans]).unique()
    for means, _, labels, _ in scans:
        means[:, 2:] = ((means[:, 2:] - mean) / spread).nan_to_num(0, 0, 0)
        labels[labels >= 0] = torch.searchsorted(classes, labels[labels >= 0])
    return scans, [f"label {value}" for value in classes.tolist()]


def train(model: torch.nn.Module, scans: Sequence[Sample], steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for step in (bar := trange(steps, desc="training")):
        scan = scans[step % len(scans)]
        logits = model(scan.tensor()).features
        loss = torch.nn.functional.cross_entropy(logits, scan.labels, ignore_index=-1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


def predict(model: torch.nn.Module, scans: Sequence[Sample]) -> list[Tensor]:
    return [model(scan.tensor()).features.argmax(1) for scan in scans]


def ious(predicted: Tensor, truth: Tensor, names: Sequence[str]) -> Mapping[str, float]:
    """Over the voxels that have a label, for the classes among them."""
    predicted, truth = predicted[truth >= 0], truth[truth >= 0]
    pairs = {names[c]: (predicted == c, truth == c) for c in truth.unique().tolist()}
    return {name: float((a & b).sum() / (a | b).sum()) for name, (a, b) in pairs.items()}


def draw(scan: Sample, predicted: Tensor, path: Path, names: Sequence[str] = CLASSES) -> None:
    figure = Figure(figsize=(13, 5), layout="constrained")
    count, order = len(names), scan.means[:, 2].argsort()
    colours = colormaps["tab10"] if count <= 10 else colormaps["turbo"].resampled(count)
    panels = {"A held-out scan": scan.labels, "Predicted": predicted}
    for axes, (title, labels) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        rows = order[labels[order] >= 0]
        axes.scatter(*scan.means[rows, :2].T, s=3, c=colours(labels[rows].numpy()), lw=0)
        axes.set(aspect="equal", title=title, xlabel="x, m", ylabel="y, m")
    dots = [axes.scatter([], [], color=colours(c)) for c in range(count)]
    figure.legend(dots, names, loc="outside lower center", ncols=min(count, 10))
    figure.savefig(path, dpi=120)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.segment", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="every fifth file is held out")
    add_columns(parser)
    parser.add_argument("--voxel-size", type=float, help="of files; default: by their spacing")
    parser.add_argument("--ignore", type=int, action="append", default=[], metavar="LABEL")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--scans", type=int, default=24, help="to simulate and train on")
    parser.add_argument("--out", type=Path, default=Path("segmentation.png"))
    args = parser.parse_args(argv)
    if min(args.steps, args.scans) < 1:
        parser.error("--steps and --scans must be at least 1")
    if not args.out.parent.is_dir():
        parser.error(f"--out must be in a folder that exists, got {args.out}")

    if args.folder:
        try:
            scans, names = read_folder(args.folder, args.columns, args.voxel_size, args.ignore)
        except (OSError, ValueError) as error:
            parser.exit(1, f"error: {error}\n")
        held_out, training = scans[::5], [scan for i, scan in enumerate(scans) if i % 5]
    elif args.columns is not None or args.voxel_size is not None or args.ignore:
        parser.error("--columns, --voxel-size and --ignore are for a folder of scans")
    else:
        scans = [sample(seed) for seed in trange(args.scans + 4, desc="simulating")]
        held_out, training, names = scans[:4], scans[4:], list(CLASSES)

    torch.manual_seed(0)
    model = unet(scans[0].means.shape[1] - 1, len(names))
    train(model, training, args.steps)
    outputs, truth = (
        predict(voxelops.freeze(model), held_out),
        torch.cat([s.labels for s in held_out]),
    )
    scores = ious(torch.cat(outputs), truth, names)
    print(f"held-out mean IoU {sum(scores.values()) / len(scores):.3f}:", end=" ")
    print(", ".join(f"{name} {score:.3f}" for name, score in scores.items()))
    int8 = voxelops.quantize(model, (scan.tensor() for scan in training[:8]))
    scores = ious(torch.cat(predict(int8, held_out)), truth, names)
    print(f"in int8, mean IoU {sum(scores.values()) / len(scores):.3f}")
    draw(held_out[0], outputs[0], args.out, names)
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()

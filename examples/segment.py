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
from examples.files import add_columns, read_labelled
from examples.segmenter import Segmenter
from voxelops.io import SUFFIXES
from voxelops.scans import CLASSES, simulate_scan, unit_of


class Scan(NamedTuple):
    """Points, and their classes or -1."""

    xyz: Tensor
    features: Tensor
    labels: Tensor


def simulated(seed: int) -> Scan:
    points, labels = map(torch.from_numpy, simulate_scan(seed, beams=40, steps=720))
    near = (points[:, :2].abs() < torch.tensor([40, 28])).all(1)
    return Scan(points[near, :3], points[near, 3:], labels[near])


def street_model() -> Segmenter:
    """For simulated scans, whose intensities are noise."""
    return Segmenter(0.25, range(len(CLASSES)), CLASSES)


def read_folder(
    folder: Path, columns: int | None, size: float | None, ignore: Sequence[int]
) -> tuple[list[Scan], Segmenter]:
    """A scan for each file, and a new model for their labels and features."""
    paths = sorted(p for p in folder.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")
    if len(paths) < 2:
        raise ValueError(
            f"{folder} must hold two scans or more ({' '.join(SUFFIXES)}), to train on and to "
            f"hold out, got {len(paths)}"
        )
    scans: list[Scan] = []
    for path in tqdm(paths, desc="reading"):
        (xyz, features, _), labels = read_labelled(path, columns)
        ignored = (labels < 0) | torch.isin(labels, labels.new_tensor(ignore))
        finite = xyz.isfinite().all(1)
        scan = Scan(xyz[finite], features[finite], labels.masked_fill(ignored, -1)[finite])
        if scans and features.shape[1] != scans[0].features.shape[1]:
            raise ValueError(f"{path} must have the same columns as {paths[0]}")
        if not (scan.labels >= 0).any():
            raise ValueError(f"{path} has no point with a label that counts")
        size = 0.1 * unit_of(xyz) if size is None else size
        if not 0 < 4 * size <= (scan.xyz.amax(0) - scan.xyz.amin(0)).max():
            raise ValueError(f"{path} does not fill four voxels of {size:g}; change --voxel-size")
        scans.append(scan)
    assert size is not None
    print(f"{len(scans)} scans of {sum(len(s.xyz) for s in scans):,} points, in voxels of {size:g}")

    values = torch.cat([scan.features for scan in scans]).double()
    mean = values.nanmean(0)
    spread = (values - mean).square().nanmean(0).sqrt()
    classes = torch.cat([scan.labels[scan.labels >= 0] for scan in scans]).unique()
    for _, _, labels in scans:
        labels[labels >= 0] = torch.searchsorted(classes, labels[labels >= 0])
    names = [f"label {value}" for value in classes.tolist()]
    return scans, Segmenter(size, classes.tolist(), names, mean.tolist(), spread.tolist())


def train(model: Segmenter, scans: Sequence[Scan], steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for step in (bar := trange(steps, desc="training")):
        xyz, features, labels = scans[step % len(scans)]
        loss = torch.nn.functional.cross_entropy(model(xyz, features), labels, ignore_index=-1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


@torch.no_grad()
def predict(model: Segmenter, scans: Sequence[Scan]) -> list[Tensor]:
    return [model(scan.xyz, scan.features).argmax(1) for scan in scans]


def ious(predicted: Tensor, truth: Tensor, names: Sequence[str]) -> Mapping[str, float]:
    """Over the points that have a label, for the classes among them."""
    predicted, truth = predicted[truth >= 0], truth[truth >= 0]
    pairs = {names[c]: (predicted == c, truth == c) for c in truth.unique().tolist()}
    return {name: float((a & b).sum() / (a | b).sum()) for name, (a, b) in pairs.items()}


def draw(xyz: Tensor, panels: Mapping[str, Tensor], names: Sequence[str], path: Path) -> None:
    """The points from above, in a panel for each set of classes."""
    figure = Figure(figsize=(13, 5) if len(panels) > 1 else (10, 8), layout="constrained")
    count, order = len(names), xyz[:, 2].argsort()
    colours = colormaps["tab10"] if count <= 10 else colormaps["turbo"].resampled(count)
    for number, (title, labels) in enumerate(panels.items(), 1):
        axes, rows = figure.add_subplot(1, len(panels), number), order[labels[order] >= 0]
        x, y, _ = xyz[rows].numpy().T
        axes.scatter(x, y, s=2, c=colours(labels[rows].numpy()), lw=0)
        axes.set(aspect="equal", xlabel="x", ylabel="y")
        axes.set_title(title, parse_math=False)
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
    parser.add_argument("--save", type=Path, metavar="MODEL", help="for examples.label")
    parser.add_argument("--out", type=Path, default=Path("segmentation.png"))
    args = parser.parse_args(argv)
    if min(args.steps, args.scans) < 1:
        parser.error("--steps and --scans must be at least 1")
    for option, path in (("--out", args.out), ("--save", args.save)):
        if path and (path.is_dir() or not path.parent.is_dir()):
            parser.error(f"{option} must be a file in a folder that exists, got {path}")

    torch.manual_seed(0)
    if args.folder:
        try:
            scans, model = read_folder(args.folder, args.columns, args.voxel_size, args.ignore)
        except (OSError, ValueError) as error:
            parser.exit(1, f"error: {error}\n")
        held_out, training = scans[::5], [scan for i, scan in enumerate(scans) if i % 5]
    elif args.columns is not None or args.voxel_size is not None or args.ignore:
        parser.error("--columns, --voxel-size and --ignore are for a folder of scans")
    else:
        scans = [simulated(seed) for seed in trange(args.scans + 4, desc="simulating")]
        held_out, training, model = scans[:4], scans[4:], street_model()

    train(model, training, args.steps)
    if args.save:
        model.save(args.save)
        print(f"saved {args.save}")
    trained, truth = model.network.eval(), torch.cat([scan.labels for scan in held_out])
    model.network = voxelops.freeze(trained)
    outputs = predict(model, held_out)
    scores = ious(torch.cat(outputs), truth, model.names)
    print(f"held-out mean IoU {sum(scores.values()) / len(scores):.3f}:", end=" ")
    print(", ".join(f"{name} {score:.3f}" for name, score in scores.items()))
    model.network = voxelops.quantize(trained, [model.voxels(*s[:2])[0] for s in training[:8]])
    scores = ious(torch.cat(predict(model, held_out)), truth, model.names)
    print(f"in int8, mean IoU {sum(scores.values()) / len(scores):.3f}")
    panels = {"A held-out scan": held_out[0].labels, "Predicted": outputs[0]}
    draw(held_out[0].xyz, panels, model.names, args.out)
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()

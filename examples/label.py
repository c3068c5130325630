"""Label a scan file of any size, or a folder of them, with a model from `examples.segment --save`.

Under torchrun the ranks share the work. A run that was killed goes on where it was.
"""

import argparse
import hashlib
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from tqdm import tqdm

import voxelops
from examples import segmenter, survey
from examples.files import add_columns
from voxelops.io import SUFFIXES, check_target, read_points, write_labels
from voxelops.tiling import Reach, Tile, tiles

T = TypeVar("T")
PICTURE_POINTS = 60_000


@dataclass
class Job:
    model: segmenter.Segmenter
    reach: Reach
    targets: dict[Path, Path]
    """For each source."""
    work: Path
    """A folder that all ranks see, which holds every finished step."""
    max_points: int
    columns: int | None
    field: str | None
    device: torch.device


def shared(items: Iterable[T], title: str) -> Iterator[tuple[int, T]]:
    """This rank's part of the numbered items. It ends when all ranks are through theirs."""
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    yield from tqdm(list(enumerate(items))[rank::ranks], title, disable=rank > 0 or not title)
    if dist.is_initialized():
        dist.barrier()


def prepare(job: Job, identity: str) -> None:
    """Keeps the work folder only if it is from the same model, files and options."""
    for _ in shared([None], ""):
        marker = job.work / "job"
        if job.work.exists() and any(job.work.iterdir()) and not marker.exists():
            raise ValueError(f"{job.work} is in the way of this command's work folder")
        if marker.exists() and marker.read_text() == identity:
            print(f"going on from {len(list(job.work.glob('tile-*.npz')))} finished tiles")
            continue
        for path in set(job.work.glob("*")) - {marker}:
            path.unlink()
        job.work.mkdir(exist_ok=True)
        marker.write_text(identity)


def sort_into_buckets(job: Job, chunks: Sequence[survey.Chunk]) -> None:
    for number, (path, rows, first) in shared(chunks, "reading"):
        if not survey.is_stored(job.work, number):
            xyz, features, _ = read_points(path, job.columns, rows=rows)
            numbers = torch.arange(first, first + len(xyz), dtype=torch.float64)
            records = torch.cat(
                [xyz, known_features(job.model, features, path), numbers[:, None]], 1
            )
            survey.store(job.work, number, records[xyz.isfinite().all(1)], job.model.voxel_size)


def known_features(model: segmenter.Segmenter, features: Tensor, path: Path) -> Tensor:
    if features.shape[1] < (count := len(model.mean)):
        raise ValueError(f"{path} has {features.shape[1]} features, but the model needs {count}")
    if len(features) and (model.standardized(features[::16]).abs().mean(0) > 30).any():
        raise ValueError(
            f"{path} has features on another scale than the model was trained on: their means are "
            f"{features[:, :count].nanmean(0).tolist()}, and were {model.mean}"
        )
    return features[:, :count]


def label_tiles(job: Job, pieces: survey.Pieces, total: int) -> None:
    before, after = (tuple(math.ceil(n / survey.BUCKET) for n in side) for side in job.reach[:2])
    in_buckets = job.reach._replace(before=before, after=after)
    plan = tiles(pieces.buckets, in_buckets, job.max_points, pieces.counts)
    # Dealt out from the largest down, they give each rank about the same work.
    by_size = sorted(plan, key=lambda tile: -pieces.counts[tile.rows].sum())
    for number, tile in shared(by_size, "labelling"):
        if not (path := job.work / f"tile-{number}.npz").exists():
            records, classes = label_tile(job, survey.load(job.work, pieces, tile.rows), tile)
            numbers, step = records[:, -1].long(), 1 + total // PICTURE_POINTS
            with survey.whole(path) as file:
                shown = torch.cat([records[::step, :3], classes[::step, None]], 1)
                np.savez(file, numbers=numbers, classes=classes.short(), shown=shown)


def label_tile(job: Job, records: Tensor, tile: Tile) -> tuple[Tensor, Tensor]:
    """The records inside the tile, and the index of each one's class."""
    cells = survey.cells_of(records[:, :3], job.model.voxel_size)
    low, high = (survey.BUCKET * torch.tensor(end) for end in (tile.low, tile.high))
    before, after = (torch.tensor([0, *side]) for side in job.reach[:2])
    needed = ((cells >= low - before) & (cells < high + after)).all(1)
    inside = ((cells >= low) & (cells < high)).all(1)
    points = records[needed].to(job.device)
    x, point_voxel = job.model.voxels(points[:, :3], points[:, 3:-1].float())
    classes = job.model.network(x).features.argmax(1)[point_voxel].cpu()
    return records[inside], classes[inside[needed]]


def write_targets(job: Job, chunks: Sequence[survey.Chunk], total: int, picture: Path) -> None:
    values = np.array(job.model.classes, np.min_scalar_type(max(job.model.classes)))
    # On disk, like all else that grows with the survey. A point that is not finite keeps a 0.
    name = job.work / f"labels-{os.environ.get('RANK', 0)}"
    labels, joined = np.memmap(name, values.dtype, "w+", shape=max(total, 1)), False
    rows = {
        path: slice(first - part.start, first - part.start + part.stop)
        for path, part, first in chunks
    }
    for number, (source, target) in shared([*job.targets.items(), (None, picture)], "writing"):
        if source is None:
            draw_sample(job, total, picture)
            continue
        if (done := job.work / f"written-{number}-{job.field}").exists() and target.exists():
            continue
        for path in () if joined else job.work.glob("tile-*.npz"):
            with np.load(path) as tile:
                labels[tile["numbers"]] = values[tile["classes"]]
        joined = True
        write_labels(source, target, labels[rows[source]], columns=job.columns, field=job.field)
        done.touch()


def draw_sample(job: Job, total: int, picture: Path) -> None:
    from examples.segment import draw  # only one rank needs matplotlib

    parts = [np.load(path)["shown"] for path in sorted(job.work.glob("tile-*.npz"))]
    shown = torch.from_numpy(np.concatenate([np.zeros((0, 4)), *parts]))
    draw(shown[:, :3], {f"{total:,} points": shown[:, 3].long()}, job.model.names, picture)


def targets_of(source: Path, target: Path) -> dict[Path, Path]:
    if not source.is_dir():
        check_target(source, target)
        return {source: target}
    if source.resolve() == target.resolve():
        raise ValueError(f"TARGET must not be SOURCE, got {target}")
    paths = sorted(p for p in source.iterdir() if p.suffix.lower() in SUFFIXES and p.name[0] != ".")
    # The text beside a survey's LAS files is its notes.
    paths = [path for path in paths if path.suffix.lower() in (".las", ".laz")] or paths
    if not paths:
        raise ValueError(f"{source} holds no scan ({' '.join(SUFFIXES)})")
    target.mkdir(exist_ok=True)
    return {path: target / path.name for path in paths}


@torch.no_grad()
def label(args: argparse.Namespace) -> None:
    (model, reach), targets = segmenter.load(args.model), targets_of(args.source, args.target)
    model.network = voxelops.freeze(model.network.to(args.device))
    work = args.target.resolve().with_name(f"{args.target.resolve().name}.work")
    job = Job(model, reach, targets, work, args.max_points, args.columns, args.field, args.device)
    chunks = survey.chunks_of(list(targets), args.max_points, args.columns)
    total = sum(chunk.rows.stop - chunk.rows.start for chunk in chunks)
    files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in targets]
    options = files, args.max_points, args.columns
    prepare(job, hashlib.sha256(args.model.read_bytes() + ascii(options).encode()).hexdigest())
    sort_into_buckets(job, chunks)
    label_tiles(job, survey.pieces_of(work, len(chunks)), total)
    write_targets(job, chunks, total, args.out)
    for _ in shared([None], ""):
        count = len(list(work.glob("tile-*.npz")))
        shutil.rmtree(work)
        print(f"labelled {total:,} points in {count} tiles, and saved {args.out}")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.label", description=__doc__)
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("source", type=Path, metavar="SOURCE", help="a file, or a survey's folder")
    parser.add_argument("target", type=Path, metavar="TARGET", help="likewise")
    add_columns(parser)
    parser.add_argument("--field", help="for the labels; by default classification, or label")
    parser.add_argument("--max-points", type=int, default=1_000_000, help="in memory at a time")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--out", type=Path, default=Path("labels.png"))
    args = parser.parse_args(argv)
    if args.max_points < 1:
        parser.error("--max-points must be at least 1")
    if not args.out.parent.is_dir():
        parser.error(f"--out must be in a folder that exists, got {args.out}")

    if "RANK" in os.environ:
        dist.init_process_group("gloo", timeout=timedelta(days=7))
        if args.device.type == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    try:
        label(args)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()

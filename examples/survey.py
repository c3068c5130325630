"""A survey's points on disk, sorted into buckets, so that any tile can be read by itself."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

import voxelops
from voxelops.io import count_points

BUCKET = 32
"""The side of a bucket, in voxels."""


class Chunk(NamedTuple):
    """Some rows of a file. `first` numbers the first of them among all the survey's points."""

    path: Path
    rows: slice
    first: int


class Pieces(NamedTuple):
    """For each bucket of each chunk: where it is, and which of that chunk's records it holds."""

    buckets: Tensor
    chunks: Tensor
    starts: Tensor
    counts: Tensor


def chunks_of(paths: Sequence[Path], size: int, columns: int | None) -> list[Chunk]:
    """Only LAS and LAZ files can be read in parts. A file without points has one empty chunk."""
    chunks, first = [], 0
    for path in paths:
        count = count_points(path, columns)
        step = size if path.suffix.lower() in (".las", ".laz") else max(count, 1)
        for start in range(0, max(count, 1), step):
            chunks.append(Chunk(path, slice(start, min(start + step, count)), first + start))
        first += count
    return chunks


@contextmanager
def whole(path: Path) -> Iterator[BinaryIO]:
    """A file that only exists once all of it is written."""
    with (partial := path.with_suffix(".partial")).open("wb") as file:
        yield file
    partial.replace(path)


def cells_of(xyz: Tensor, voxel_size: float) -> Tensor:
    """[N, 4] coordinates, as `SparseTensor.from_points` gives them."""
    return torch.nn.functional.pad((xyz.double() / voxel_size).floor().long().flip(1), (1, 0))


def store(work: Path, number: int, records: Tensor, voxel_size: float) -> None:
    """Keeps a chunk's float64 rows, which begin with x, y and z. Each bucket keeps their order."""
    buckets, inverse, counts = voxelops.unique_coords(
        cells_of(records[:, :3], voxel_size) // BUCKET
    )
    order = voxelops.sort_by_key(inverse)[1]
    with whole(work / f"records-{number}.npy") as file:
        np.save(file, voxelops.gather(records, order).numpy())
    with whole(work / f"buckets-{number}.npy") as file:
        np.save(file, torch.cat([buckets.long(), counts.long()[:, None]], 1).numpy())


def is_stored(work: Path, number: int) -> bool:
    return (work / f"buckets-{number}.npy").exists()


def pieces_of(work: Path, chunks: int) -> Pieces:
    tables = [torch.from_numpy(np.load(work / f"buckets-{number}.npy")) for number in range(chunks)]
    numbers = [torch.full((len(table),), number) for number, table in enumerate(tables)]
    starts = [table[:, 4].cumsum(0) - table[:, 4] for table in tables]
    joined = torch.cat(tables)
    return Pieces(joined[:, :4], torch.cat(numbers), torch.cat(starts), joined[:, 4])


def load(work: Path, pieces: Pieces, wanted: Tensor) -> Tensor:
    """The records of these rising pieces. Those of one voxel are in the survey's order."""
    parts = []
    for number in pieces.chunks[wanted].unique().tolist():
        own = wanted[pieces.chunks[wanted] == number]
        starts, counts = pieces.starts[own], pieces.counts[own]
        offsets = (starts - counts.cumsum(0) + counts).repeat_interleave(counts)
        records = np.load(work / f"records-{number}.npy", mmap_mode="r")
        parts.append(records.take((offsets + torch.arange(len(offsets))).numpy(), 0))
    return torch.from_numpy(np.concatenate(parts))

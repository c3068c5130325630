"""LAS and LAZ, through laspy. Neither reading nor writing holds the whole file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import laspy
import numpy as np

from voxelops.io._labels import Array, fitted, require_count, require_labels

_CHUNK = 500_000
_RECORD_HEADER, _TRAILING_HEADER = 54, 60


def count(path: Path) -> int:
    with _open(path) as reader:
        return int(reader.header.point_count)


def read(path: Path, rows: slice) -> dict[str, Array]:
    with _open(path) as reader:
        total = reader.header.point_count
        wanted = range(total)[rows]
        if wanted and wanted.start:
            reader.seek(wanted.start)
        points = reader.read_points(len(wanted))
    if len(points) < len(wanted):
        require_count(wanted.start + len(points), total)
    # X, Y and Z are the stored integers; x, y and z have the header's scale and offset.
    names = [*"xyz", *(n for n in points.point_format.dimension_names if n not in ("X", "Y", "Z"))]
    return {name: np.asarray(points[name]) for name in names}


def write(source: Path, target: BinaryIO, labels: Array, field: str | None) -> None:
    field = field or "classification"
    with _open(source) as reader:
        require_labels(labels, reader.header.point_count)
        _check_trailing_records(source, reader.header)
        reader.read_evlrs()
        header = reader.header.copy()
        header.version = max(header.version, laspy.header.Version(1, 1))  # the oldest it writes
        # A COPC file's index gives places in the old bytes, so its copy is a plain LAZ file.
        header.vlrs = [record for record in header.vlrs if record.user_id != "copc"]
        trailing = [record for record in reader.evlrs or () if record.user_id != "copc"]
        if added := field not in header.point_format.dimension_names:
            header.add_extra_dim(laspy.ExtraBytesParams(field, np.int32))
        room, done = header.point_format.dimension_by_name(field), 0
        if len(labels) and not room.min <= labels.min() <= labels.max() <= room.max:
            raise ValueError(
                f"its {field} holds {room.min} to {room.max}, but the labels go from "
                f'{labels.min()} to {labels.max()}; field="label" adds a field for them'
            )
        compress = str(target.name).lower().endswith(".laz")
        with laspy.open(target, "w", header=header, do_compress=compress, closefd=False) as writer:
            for points in reader.chunk_iterator(_CHUNK):
                if added:
                    points = _widened(points, header)
                points[field] = fitted(labels[done : done + len(points)], room.dtype or np.uint8)
                writer.write_points(points)
                done += len(points)
            require_count(done, len(labels))
            if trailing:
                writer.write_evlrs(laspy.vlrs.vlrlist.VLRList(trailing))


@contextmanager
def _open(path: Path) -> Iterator[laspy.LasReader]:
    """laspy believes every size in a damaged header, until time or memory runs out."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(104)
    first, records = (int.from_bytes(start[at : at + 4], "little") for at in (96, 100))
    if start.startswith(b"LASF") and not records * _RECORD_HEADER <= first <= size:
        raise ValueError(
            f"its header is damaged: it claims {records:,} records of metadata in {first:,} bytes"
        )
    with laspy.open(path, read_evlrs=False) as reader:
        total = reader.header.point_count
        if not reader.header.are_points_compressed:
            require_count(min((size - first) // reader.header.point_format.size, total), total)
        elif total:
            from voxelops.io._laz import check_chunks  # LAS files need no decoder

            with path.open("rb") as file:
                check_chunks(file, reader.header, size)
        yield reader


def _check_trailing_records(path: Path, header: laspy.LasHeader) -> None:
    at, size = header.start_of_first_evlr, path.stat().st_size
    with path.open("rb") as file:
        for _ in range(header.number_of_evlrs):
            file.seek(min(at, size))
            at += _TRAILING_HEADER + int.from_bytes(file.read(28)[20:], "little")
            if at > size:
                raise ValueError("the records of metadata after its points are damaged or cut off")


def _widened(
    points: laspy.ScaleAwarePointRecord, header: laspy.LasHeader
) -> laspy.ScaleAwarePointRecord:
    wider = laspy.ScaleAwarePointRecord.zeros(len(points), header=header)
    for name in points.array.dtype.names:
        wider.array[name] = points.array[name]
    return wider

"""Scan files: reading their points, and writing them back with labels.

All formats but `.bin` and `.npy` need the `io` extra.
"""

import importlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from voxelops._runtime.names import name_publicly
from voxelops.io._cloud import PointCloud, as_cloud
from voxelops.io._labels import Array

__all__ = ["SUFFIXES", "PointCloud", "check_target", "count_points", "read_points", "write_labels"]
name_publicly(globals())

_FORMATS = {
    **{".bin": "_bin", ".npy": "_npy", ".ply": "_ply", ".pcd": "_pcd"},
    **dict.fromkeys((".las", ".laz"), "_las"),
    **dict.fromkeys((".xyz", ".txt", ".csv", ".pts"), "_text"),
}
SUFFIXES = tuple(_FORMATS)
"""The endings of the files that can be read, in any case."""


def read_points(
    path: str | os.PathLike[str], columns: int | None = None, *, rows: slice = slice(None)
) -> PointCloud:
    """The points of a scan file, in the file's order.

    Args:
        path: A file that ends in one of `SUFFIXES`.
        columns: For a `.bin` file, the float32 values of each point: by default 4, or 5 in a
            `.pcd.bin`.
        rows: The points to read. Of a LAS or LAZ file, only these are ever in memory.

    Raises `ValueError`, with the cause, for a file that is damaged or could be misread.

    ```py
    cloud = read_points("000008.bin")
    x, point_voxel = SparseTensor.from_points(cloud.xyz, 0.1, cloud.features)
    ```
    """
    path = Path(path)
    if rows.step not in (None, 1):
        raise ValueError(f"rows must have a step of 1, got {rows}")
    format, options = _format(path, columns)
    with _naming(path):
        return as_cloud(format.read(path, rows, **options))


def count_points(path: str | os.PathLike[str], columns: int | None = None) -> int:
    """How many points `read_points` would give. Of a LAS or LAZ file, only the header is read."""
    path = Path(path)
    format, _ = _format(path, columns)
    if not hasattr(format, "count"):
        return len(read_points(path, columns).xyz)
    with _naming(path):
        return int(format.count(path))


def check_target(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Raise what `write_labels` would for these paths, before the work of finding the labels."""
    source, target = Path(source), Path(target)
    endings = {source.suffix.lower(), target.suffix.lower()}
    if target.is_dir() or (len(endings) > 1 and endings != {".las", ".laz"}):
        raise ValueError(f"target must end in {source.suffix} and be a file, got {target}")
    if target.exists() and target.samefile(source):
        raise ValueError(f"target must not be its source, got {target}")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"target must be in a folder that exists, got {target}")


def write_labels(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    labels: torch.Tensor | Array,
    *,
    columns: int | None = None,
    field: str | None = None,
) -> None:
    """Write the source's points, fields and coordinate system, plus a label for each point.

    Args:
        source: A file that `read_points` reads. It is never changed.
        target: A file of the same format; LAS and LAZ mix. It appears whole or not at all.
        labels: [N] integers, in the order of the file's points.
        columns: As for `read_points`.
        field: The field that takes the labels, which is added if the source lacks it. By default
            `classification` in LAS and LAZ, and `label` elsewhere. A file without names for its
            fields gets a last column.

    ```py
    write_labels("tile.laz", "labelled.laz", logits.argmax(1)[point_voxel])
    ```
    """
    source, target = Path(source), Path(target)
    format, options = _format(source, columns)
    check_target(source, target)
    if field is not None and not (field.isascii() and field.isidentifier()):
        raise ValueError(f"field must be a name of letters, digits and _, got {field!r}")
    values = labels.numpy(force=True) if isinstance(labels, torch.Tensor) else np.asarray(labels)
    if values.dtype.kind not in "iub" and values.size:
        raise TypeError(f"labels must be integers, got {values.dtype}")
    values = values.astype(np.uint8) if values.dtype.kind in "bf" else values

    partial = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        with _naming(source), partial.open("xb") as file:
            format.write(source, file, values, field, **options)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _format(path: Path, columns: int | None) -> tuple[ModuleType, dict[str, Any]]:
    """The module that has the file's `read` and `write`, and their options."""
    suffix = path.suffix.lower()
    if suffix not in _FORMATS:
        raise ValueError(f"{path} must end in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}")
    if columns is not None and suffix != ".bin":
        raise ValueError(f"columns is for .bin files, and {path} states its own")
    try:
        format = importlib.import_module(f"voxelops.io.{_FORMATS[suffix]}")
    except ModuleNotFoundError as error:
        message = f"{suffix} files need {error.name}: install voxelops with its `io` extra"
        raise ModuleNotFoundError(message, name=error.name) from None
    return format, {"columns": columns} if suffix == ".bin" else {}


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """The libraries raise all kinds of errors for a damaged file, and none names it."""
    try:
        yield
    except (OSError, MemoryError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in the LAZ decoder is no Exception
        cause = str(error).strip() if type(error) is ValueError else f"unreadable, with {error!r}"
        raise ValueError(f"{path}: {cause}") from error

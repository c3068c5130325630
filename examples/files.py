"""Points and their labels, read from the files that scanners and data sets come in."""

import argparse
import io
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Fields = dict[str, Array]
SUFFIXES = (".bin", ".npy", ".ply", ".pcd", ".las", ".laz")
_LABELS = ("label", "labels", "class", "classification", "semantic", "sem_class")
_WIDTHS = range(3, 17)
_FAR = 10_000  # from here on, float32 steps by a thousandth or more


def add_columns(parser: argparse.ArgumentParser) -> None:
    hint = "float32 values for each point of a .bin file; by default 4, or 5 in a .pcd.bin"
    parser.add_argument("--columns", type=int, help=hint)


def read_scan(path: Path, columns: int | None = None) -> Array:
    """[N, C] points, x, y and z first: float32, or float64 where they are far from the origin.

    A file that names its fields gives intensity next, or zeros, and then any red, green and blue.
    """
    return _read(path, columns)[0]


def read_labelled(path: Path, columns: int | None = None) -> tuple[Array, NDArray[np.int64]]:
    """With labels from a field, or from where SemanticKITTI or mmdetection3d keeps them."""
    points, fields = _read(path, columns)
    above, name = path.absolute().parent.parent, f"{path.stem}.label"
    mask = above / "semantic_mask" / f"{path.stem}.bin"
    places = [path.with_name(name), above / "labels" / name, mask]
    source = next((place for place in places if place.is_file()), None)
    if source is None:
        labels = next((fields[name] for name in _LABELS if name in fields), None)
        if labels is None:
            raise ValueError(
                f"{path} has no labels: they go in a field named {' or '.join(_LABELS)}, or in "
                + " or ".join(map(str, places))
            )
        if not np.isfinite(labels).all() or (labels % 1).any():
            raise ValueError(f"{path} must have whole numbers as labels")
        return points, labels.astype(np.int64)
    dtype = np.dtype("<u4" if source.suffix == ".label" else "<i8")
    if source.stat().st_size != len(points) * dtype.itemsize:
        raise ValueError(
            f"{source} must hold one {dtype} for each of {len(points):,} points, "
            f"got {source.stat().st_size:,} bytes"
        )
    labels = np.fromfile(source, dtype).astype(np.int64)
    return points, labels & 0xFFFF if source.suffix == ".label" else labels  # above: the instance


def _read(path: Path, columns: int | None) -> tuple[Array, Fields]:
    suffix, fields = path.suffix.lower(), {}
    if suffix not in SUFFIXES:
        raise ValueError(f"{path} must end in {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]}")
    if suffix == ".bin":
        points = _bin(path, columns)
    elif columns is not None:
        raise ValueError(f"--columns is for .bin files, and {path} states its own")
    elif suffix == ".npy":
        points = _npy(path)
    else:
        fields = _named({".ply": _ply, ".pcd": _pcd}.get(suffix, _las), path)
        points = _joined(fields, path)
    xyz = np.abs(points[:, :3].astype(np.float64))
    xyz = xyz[np.isfinite(xyz).all(1)]
    typical = np.median(xyz.max(1)) if len(xyz) else 0
    stored = fields.get("x", points).dtype
    if stored.kind == "f" and stored.itemsize == 4 and typical > 16 * _FAR:
        warnings.warn(
            f"{path} declares its coordinates as float32, which near {typical:,.0f} rounds them to "
            f"steps of {np.spacing(np.float32(typical)):g}. Store them as float64",
            stacklevel=3,
        )
    return np.asarray(points, np.float64 if typical > _FAR else np.float32), fields


def _npy(path: Path) -> Array:
    try:
        points: Array = np.load(path, allow_pickle=False)
    except (ValueError, EOFError):
        raise ValueError(f"{path} is not a NumPy file of numbers") from None
    if not isinstance(points, np.ndarray):
        raise ValueError(f"{path} must hold one array, got an .npz archive")
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
        raise ValueError(
            f"{path} must hold [N, 3 or more] numbers, got {points.dtype} {list(points.shape)}"
        )
    return points


def _bin(path: Path, columns: int | None) -> Array:
    if columns is not None and columns < 3:
        raise ValueError(f"--columns must be at least 3, got {columns}")
    width = columns or (5 if path.name.lower().endswith(".pcd.bin") else 4)
    size, values = path.stat().st_size, np.fromfile(path, "<f4")
    if size % (4 * width):
        fault = f"is not a whole number of points with {width} float32 columns"
    elif columns is None and not _bears_out(values, width):
        fault = f"does not look like points with {width} float32 columns"
    else:
        return values.reshape(-1, width)
    fitting = (n for n in _WIDTHS if size % (4 * n) == 0 and _bears_out(values, n))
    if likely := next(fitting, None):
        raise ValueError(f"{path} {fault}. Its values suggest --columns {likely}")
    raise ValueError(f"{path} {fault}. If it holds float32 values, give --columns")


def _bears_out(values: Array, width: int) -> bool:
    """Whether x and y are each one quantity, in rows of this width.

    At a wrong width they take turns through the file's real columns, so every second, third or
    n-th row has another distribution than the rest.
    """
    xy = values.reshape(-1, width)[:, :2]
    if np.count_nonzero(np.isfinite(xy) & (np.abs(xy) > 1e12)) > xy.size / 20:
        return False  # the bits of another type
    turns = {n // math.gcd(n, width) for n in _WIDTHS if len(values) % n == 0} - {1}
    for count in turns if len(xy) else ():
        groups = xy.reshape(-1, count, 2)
        groups = np.sort(groups[:: 1 + len(groups) // 4096], axis=0)
        for first, *others in groups.T:
            if any(_distance(first, other) > 0.3 + 3 / len(first) ** 0.5 for other in others):
                return False
    return True


def _distance(a: Array, b: Array) -> float:
    """Kolmogorov and Smirnov's, between sorted samples of one size."""
    both = np.concatenate([a, b])
    gaps = np.searchsorted(a, both, "right") - np.searchsorted(b, both, "right")
    return float(np.abs(gaps).max() / len(a))


def _named(read: Callable[[Path], tuple[Fields, int]], path: Path) -> Fields:
    try:
        fields, promised = read(path)
    except (OSError, ImportError):
        raise
    except Exception as error:  # the libraries raise all kinds for a damaged file
        raise ValueError(f"{path} is not a readable {path.suffix} file: {error}") from None
    if wrong := {len(values) for values in fields.values()} - {promised}:
        raise ValueError(f"{path} holds {min(wrong):,} points, but its header says {promised:,}")
    # CloudCompare puts "scalar_" before the names of a .ply file.
    return {name.lower().removeprefix("scalar_"): values for name, values in fields.items()}


def _ply(path: Path) -> tuple[Fields, int]:
    from plyfile import PlyData

    vertices = PlyData.read(path)["vertex"]
    return {name: vertices[name] for name in vertices.data.dtype.names}, vertices.count


def _pcd(path: Path) -> tuple[Fields, int]:
    from pypcd4.pypcd4 import PointCloud

    data = path.read_bytes()
    if b"DATA ascii" in data[:4096]:  # pypcd4 wants exactly one space between values
        data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())
    cloud = PointCloud.from_fileobj(io.BufferedReader(io.BytesIO(data)))
    fields = {name: np.atleast_1d(cloud.pc_data[name]) for name in cloud.pc_data.dtype.names or ()}
    if (packed := fields.get("rgb", fields.get("rgba"))) is not None:
        bits = np.ascontiguousarray(packed).view(np.uint32)
        fields |= {"red": bits >> 16 & 255, "green": bits >> 8 & 255, "blue": bits & 255}
    return fields, cloud.metadata.points


def _las(path: Path) -> tuple[Fields, int]:
    import laspy

    cloud = laspy.read(path)
    # X, Y and Z are the stored integers; x, y and z have the header's scale and offset.
    names = [*(n for n in cloud.point_format.dimension_names if n not in ("X", "Y", "Z")), *"xyz"]
    return {name: np.asarray(cloud[name]) for name in names}, cloud.header.point_count


def _joined(fields: Fields, path: Path) -> Array:
    if not {"x", "y", "z"} <= set(fields):
        raise ValueError(f"{path} must have the fields x, y and z, got {', '.join(fields)}")
    colours = [fields[name] for name in ("red", "green", "blue") if name in fields]
    intensity = fields.get("intensity", np.zeros(len(fields["x"])))
    return np.stack([*(fields[name] for name in "xyz"), intensity, *colours], 1, dtype=np.float64)

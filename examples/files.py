"""What the examples share about users' files: one table of points, and where labels are kept."""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from voxelops.io import PointCloud, read_points

_LABELS = ("label", "labels", "class", "classification", "semantic", "sem_class")


def add_columns(parser: argparse.ArgumentParser) -> None:
    hint = "float32 values for each point of a .bin file; by default 4, or 5 in a .pcd.bin"
    parser.add_argument("--columns", type=int, help=hint)


def read_scan(path: Path, columns: int | None = None) -> Tensor:
    """[N, 3 + C]: x, y, z and the features, in the type of the coordinates."""
    cloud = read_points(path, columns)
    return torch.cat([cloud.xyz, cloud.features], 1)


def read_labelled(path: Path, columns: int | None = None) -> tuple[PointCloud, Tensor]:
    """With labels from a field, or from where SemanticKITTI or mmdetection3d keeps them."""
    cloud = read_points(path, columns)
    above, name = path.absolute().parent.parent, f"{path.stem}.label"
    mask = above / "semantic_mask" / f"{path.stem}.bin"
    places = [path.with_name(name), above / "labels" / name, mask]
    source = next((place for place in places if place.is_file()), None)
    if source is None:
        # CloudCompare puts "scalar_" before the names of a .ply file.
        fields = {key.lower().removeprefix("scalar_"): v for key, v in cloud.fields.items()}
        found = next((fields[name] for name in _LABELS if name in fields), None)
        if found is None:
            raise ValueError(
                f"{path} has no labels: they go in a field named {' or '.join(_LABELS)}, or in "
                + " or ".join(map(str, places))
            )
        if isinstance(found, list) or (found != found.long()).any():
            raise ValueError(f"{path} must have whole numbers as labels")
        return cloud, found.long()
    dtype, count = np.dtype("<u4" if source.suffix == ".label" else "<i8"), len(cloud.xyz)
    if source.stat().st_size != count * dtype.itemsize:
        raise ValueError(
            f"{source} must hold one {dtype} for each of {count:,} points, "
            f"got {source.stat().st_size:,} bytes"
        )
    labels = torch.from_numpy(np.fromfile(source, dtype).astype(np.int64))
    return cloud, labels & 0xFFFF if source.suffix == ".label" else labels  # above: the instance

"""From a file's fields or columns to coordinates and features."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from voxelops.io._labels import Array, require_labels

_AXES = (("x", "easting"), ("y", "northing"), ("z", "elevation", "height"))
_INTENSITY = ("intensity", "intensities", "reflectance", "reflectivity", "remission", "i")
_COLOURS = (
    ("red", "r", "diffuse_red"),
    ("green", "g", "diffuse_green"),
    ("blue", "b", "diffuse_blue"),
)
# torch has few operations on these types.
_WIDER = {"uint16": "int32", "uint32": "int64"}


class PointCloud(NamedTuple):
    """The points of a file."""

    xyz: Tensor
    """[N, 3], in float64 unless the file stores float32."""
    features: Tensor
    """[N, C] float32, unscaled. For a file that names its fields: the intensity or zeros, then
    any red, green and blue. Otherwise the columns after z."""
    fields: dict[str, Tensor | list[str]]
    """Every field by its name in the file; a column of text is a list. Empty without names."""


def as_cloud(found: Array | Mapping[str, Array]) -> PointCloud:
    return _from_fields(found) if isinstance(found, Mapping) else _from_columns(found)


def check_labels(labels: Array, found: Array | Mapping[str, Array]) -> None:
    """What a writer has loaded must be a cloud, with a label for each point."""
    require_labels(labels, len(as_cloud(found).xyz))


def _from_columns(table: Array) -> PointCloud:
    if table.shape[1] < 3:
        raise ValueError(f"each point needs x, y and z, got {table.shape[1]} columns")
    return PointCloud(_xyz(table.T[:3]), _tensor(table[:, 3:].astype(np.float32, order="C")), {})


def _from_fields(fields: Mapping[str, Array]) -> PointCloud:
    axes = axis_names(fields)
    if len(axes) < 3:
        raise ValueError(f"the fields must include x, y and z, got {', '.join(map(repr, fields))}")
    intensity = _find(fields, _INTENSITY)
    features = [numbers(n, fields[n]) for n in intensity] or [np.zeros(len(fields[axes[0]]))]
    colours = [name for names in _COLOURS for name in _find(fields, names)]
    if len(colours) == 3:
        features += [numbers(name, fields[name]) for name in colours]
    elif (packed := _find(fields, ("rgb", "rgba"))) and fields[packed[0]].itemsize == 4:
        bits = np.ascontiguousarray(fields[packed[0]]).view(np.uint32)
        features += [bits >> shift & 255 for shift in (16, 8, 0)]
    return PointCloud(
        _xyz([numbers(name, fields[name]) for name in axes]),
        _tensor(np.stack(features, 1, dtype=np.float32)),
        {k: v.tolist() if v.dtype.kind in "OUS" else _tensor(v) for k, v in fields.items()},
    )


def axis_names(names: Iterable[str]) -> list[str]:
    """Those that stand for x, y and z, in that order."""
    return [name for spellings in _AXES for name in _find(names, spellings)]


def numbers(name: str, values: Array) -> Array:
    """A field that must hold one number for each point."""
    if values.ndim != 1:
        raise ValueError(f"{name} must have one value for each point, got {values.shape[1]}")
    if values.dtype.kind in "fiub":
        return values
    converted = []
    for row, value in enumerate(values.tolist(), 1):
        try:
            converted.append(float(value))
        except (TypeError, ValueError):
            hint = ". Write numbers with a decimal point and no separators" * ("," in str(value))
            raise ValueError(
                f"{name} of point {row} must be a number, got {value!r}{hint}"
            ) from None
    return np.array(converted)


def as_declared(fields: dict[str, Array], single: Iterable[str]) -> dict[str, Array]:
    """Coordinates that were read from text as doubles, though the header calls them float32.

    Far from the origin that type would round away digits that the text has.
    """
    axes = [name for name in axis_names(fields) if name in single]
    errors = (np.abs(fields[name] - fields[name].astype(np.float32)) for name in axes)
    if any((error > 1e-4).any() for error in errors):
        return fields
    return fields | {name: fields[name].astype(np.float32) for name in axes}


def _find(names: Iterable[str], spellings: tuple[str, ...]) -> list[str]:
    """The name with the earliest of these spellings, if any, whatever its case and unit."""
    # CloudCompare writes `//X` in text and `scalar_Intensity` in PLY.
    plain = {n: re.sub(r"^(//|scalar_)|[(\[].*", "", n.lower()).strip() for n in names}
    return [name for spelling in spellings for name in plain if plain[name] == spelling][:1]


def _xyz(axes: Iterable[Array]) -> Tensor:
    single = all(axis.dtype.kind == "f" and axis.itemsize == 4 for axis in axes)
    return _tensor(np.stack(list(axes), 1, dtype=np.float32 if single else np.float64))


def _tensor(values: Array) -> Tensor:
    dtype = _WIDER.get(values.dtype.name, values.dtype.name)
    return torch.from_numpy(np.array(values, dtype, order="C"))

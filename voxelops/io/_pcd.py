"""PCL's files, through pypcd4."""

import io
import re
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pypcd4.pypcd4 import Encoding, MetaData, PointCloud

from voxelops.io._cloud import as_declared, axis_names, check_labels
from voxelops.io._labels import Array, fitted, labelled_lines, labelled_records, require_count

_PER_FIELD = ("FIELDS", "SIZE", "TYPE", "COUNT")
# pypcd4 believes every size in a damaged file. LZF packs at most 264 bytes into 3.
_BEST_RATIO = 88


class _File(NamedTuple):
    comments: list[bytes]
    header: MetaData
    body: bytes
    records: Array
    single: list[str]
    """The coordinates that are declared as float32, and were read from text as doubles."""


def read(path: Path, rows: slice) -> dict[str, Array]:
    return _fields(_load(path), rows)


def _fields(file: _File, rows: slice = slice(None)) -> dict[str, Array]:
    _, header, _, records, single = file
    columns, fields = (records[name] for name in records.dtype.names or ()), {}
    for name, count in zip(header.fields, header.count, strict=True):
        parts = [next(columns) for _ in range(count)]
        if name.startswith("#"):  # pypcd4's name for padding
            continue
        # A compressed file keeps each point's values together; pypcd4 takes them for columns.
        joined = np.stack(parts, int(header.data in (Encoding.ASCII, Encoding.BINARY)))
        fields[name] = joined.reshape((-1, count) if count > 1 else -1)
    return {name: values[rows] for name, values in as_declared(fields, single).items()}


def write(source: Path, target: BinaryIO, labels: Array, field: str | None) -> None:
    field, file = field or "label", _load(source)
    check_labels(labels, _fields(file))
    (comments, header, body, records, _), labelled = file, file.header
    if field not in header.fields:
        last = zip(_PER_FIELD, (field, 4, "I" if (labels < 0).any() else "U", 1), strict=True)
        labelled = header.derive(**{k.lower(): (*getattr(header, k.lower()), v) for k, v in last})
    dtype, names = labelled.build_dtype()[field], records.dtype.names or ()
    target.writelines(line + b"\n" for line in comments)
    if header.data is Encoding.ASCII:
        target.write(labelled.compose_header().encode())
        column = names.index(field) if field in names else None
        target.writelines(labelled_lines(body.splitlines(), column, fitted(labels, dtype)))
    else:
        records = labelled_records(records, field, labels, dtype).view(labelled.build_dtype())
        PointCloud(labelled, records).save(target, header.data)


def _load(path: Path) -> _File:
    """The file in the one form that pypcd4 takes: version 0.7, no empty field, single spaces."""
    parts = re.split(rb"(?m)^(DATA[^\n]*\n?)", path.read_bytes(), maxsplit=1)
    if len(parts) < 3:
        raise ValueError("it is not a PCD file, whose header ends in DATA")
    lines = (parts[0] + parts[1]).removeprefix(b"\xef\xbb\xbf").splitlines()
    words = [line.decode().split() for line in lines if line.strip() and not line.startswith(b"#")]
    entries = {key: values for key, *values in words} | {"VERSION": ["0.7"]}
    if missing := [key for key in (*_PER_FIELD[:3], "WIDTH", "POINTS") if key not in entries]:
        raise ValueError(f"its header lacks {' and '.join(missing)}")
    counts = entries.setdefault("COUNT", ["1"] * len(entries["FIELDS"]))
    for key in _PER_FIELD:
        require_count(len(entries[key]), len(counts), f"entries in {key}")
        entries[key] = [v for v, count in zip(entries[key], counts, strict=True) if count != "0"]
    header = MetaData.parse_header([" ".join([key, *values]) for key, values in entries.items()])
    body, parsed, single = parts[2], header, []
    if sum(header.count) > max(2**16, _BEST_RATIO * len(body) // max(header.points, 1)):
        raise ValueError(f"its header is damaged: it claims {sum(header.count):,} values a point")
    if header.data is Encoding.ASCII:
        rows = [b" ".join(line.split()) for line in body.splitlines() if line.strip()]
        require_count(len(rows), header.points)
        body = b"\n".join(rows)
        types = dict(zip(header.fields, zip(header.type, header.size, strict=True), strict=True))
        single = [name for name in axis_names(types) if types[name] == ("F", 4)]
        parsed = header.derive(size=tuple(8 if n in single else types[n][1] for n in types))
    comments = [line for line in lines if line.startswith(b"#")]
    return _File(comments, header, body, _records(parsed, body), single)


def _records(header: MetaData, body: bytes) -> Array:
    if header.data is Encoding.BINARY:  # PCL may fill the last page with zeros
        require_count(min(len(body) // header.build_dtype().itemsize, header.points), header.points)
    elif header.data is not Encoding.ASCII and header.points:
        packed, plain = struct.unpack_from("II", body)
        if packed > len(body) - 8 or plain > _BEST_RATIO * packed:
            raise ValueError("its compressed points are damaged or cut off")
        require_count(plain, header.points * header.build_dtype().itemsize, "bytes of points")
    file: Any = io.BufferedReader(io.BytesIO(header.compose_header().encode() + body))
    return np.atleast_1d(PointCloud.from_fileobj(file).pc_data)

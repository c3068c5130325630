"""PLY, through trimesh."""

import io
import re
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from trimesh.exchange.ply import load_ply

from voxelops.io._cloud import as_declared, axis_names, check_labels
from voxelops.io._labels import Array, fitted, labelled_lines, labelled_records, require_count

_SINGLE = re.compile(rb"property\s+float(?:32)?\s+(\S+)\s*")


class _File(NamedTuple):
    header: list[bytes]
    body: bytes
    is_text: bool
    elements: dict[str, Any]
    single: list[str]
    """The coordinates that are declared as float32, and were read from text as doubles."""


def read(path: Path, rows: slice) -> dict[str, Array]:
    return _fields(_load(path), rows)


def _fields(file: _File, rows: slice = slice(None)) -> dict[str, Array]:
    vertex, fields = file.elements["vertex"], {}
    for name, dtype in vertex["properties"].items():
        if not vertex["length"]:
            values = np.zeros(0, np.float32 if "," in dtype else dtype)
        elif file.is_text:
            values = np.asarray(vertex["data"].get(name, ()))
            if values.dtype.kind == "O" or len(np.atleast_1d(values)) != vertex["length"]:
                raise ValueError(f"its rows must each have a value for {name}")
            values = values.reshape(vertex["length"], -1)
            values = values[:, 0] if values.shape[1] == 1 else values
        else:
            values = vertex["data"][name]
            values = values["f1"] if values.dtype.names else values  # a list follows its length
        fields[name] = values
    return {name: values[rows] for name, values in as_declared(fields, file.single).items()}


def write(source: Path, target: BinaryIO, labels: Array, field: str | None) -> None:
    """Every byte but those of the labels is the source's, with its comments and faces."""
    field, file = field or "label", _load(source)
    check_labels(labels, _fields(file))
    vertex, header = file.elements["vertex"], list(file.header)
    types = vertex["properties"]
    if next(iter(file.elements)) != "vertex" or any("," in dtype for dtype in types.values()):
        raise ValueError("labels need its vertices to come first, and to hold no lists")
    if field not in types:
        ends = [i for i, line in enumerate(header) if line.startswith((b"element", b"end_header"))]
        header.insert(ends[1], b"property int %s" % field.encode())
    target.writelines(line + b"\n" for line in header)
    if file.is_text:
        lines, column = _rows(file.body), list(types).index(field) if field in types else None
        labels = fitted(labels, types.get(field, np.int32))
        target.writelines(labelled_lines(lines[: len(labels)], column, labels))
        target.writelines(line + b"\n" for line in lines[len(labels) :])
    else:
        records = np.frombuffer(file.body, list(types.items()), len(labels))
        order = next(iter(types.values()))[0]
        target.write(labelled_records(records, field, labels, f"{order}i4").tobytes())
        target.write(file.body[records.nbytes :])


def _load(path: Path) -> _File:
    parts = re.split(rb"(?m)^end_header[ \t]*\r?\n", path.read_bytes(), maxsplit=1)
    if len(parts) < 2:
        raise ValueError("it is not a PLY file, whose header ends in end_header")
    header = [
        *(line.strip() for line in _rows(parts[0].removeprefix(b"\xef\xbb\xbf"))),
        b"end_header",
    ]
    # trimesh takes neither blank lines nor every comment.
    lines = [line for line in header if not line.startswith((b"comment", b"obj_info"))]
    if missing := {b"vertex", b"x", b"y", b"z"} - set(b" ".join(lines).split()):
        raise ValueError(
            f"it must have vertices with x, y and z, and lacks {min(missing).decode()}"
        )
    body, is_text, single = parts[1], b"ascii" in lines[1], []
    if is_text:
        declared = {found[1].decode(): line for line in lines if (found := _SINGLE.fullmatch(line))}
        single = axis_names(declared)
        wider = {declared[name]: f"property double {name}".encode() for name in single}
        lines, rows = [wider.get(line, line) for line in lines], _rows(body)
        promised = sum(int(line.split()[2]) for line in lines if line.startswith(b"element"))
        require_count(len(rows), promised, "rows")
        body = b"\n".join(rows)
    loaded = load_ply(
        io.BytesIO(b"\n".join([*lines, body])), fix_texture=False, skip_materials=True
    )
    elements = loaded["metadata"]["_ply_raw"]
    return _File(header, parts[1], is_text, elements, single)


def _rows(text: bytes) -> list[bytes]:
    return [line for line in text.splitlines() if line.strip()]

"""Tables of text, through pandas: `.xyz`, `.txt`, `.csv` and Leica's `.pts`."""

import io
import re
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pandas

from voxelops.io._cloud import axis_names, check_labels, numbers
from voxelops.io._labels import Array, require_count

# Bytes that are not UTF-8, as in a comment from Windows, are written back as they were.
_ERRORS = "surrogateescape"
# A blank line or a comment, but not a row that begins with a spreadsheet's error.
_SKIPPED = r"(?:[ \t,;]*|[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|//).*)\n"
_PREAMBLE = re.compile(f"(?:{_SKIPPED})*")
_NUMBER = re.compile(r"[-+]?(\d|\.\d|nan$|inf$)", re.IGNORECASE)
_MISSING = ["nan", "NaN", "NAN", "-nan"]


class _Table(NamedTuple):
    comments: list[str]
    heading: str
    """The line that names the columns, if there is one."""
    names: list[str]
    separator: str
    cells: pandas.DataFrame


def read(path: Path, rows: slice) -> Array | dict[str, Array]:
    return _found(_load(path, na_values=_MISSING), rows)


def _found(table: _Table, rows: slice = slice(None)) -> Array | dict[str, Array]:
    names = table.names or [f"column {index + 1}" for index in range(table.cells.shape[1])]
    axes, fields = axis_names(table.names) or names[:3], {}
    for name, (_, cells) in zip(names, table.cells.items(), strict=True):
        values = cells.to_numpy()
        if values.dtype.kind == "O" and name not in axes:
            try:
                values = np.where(values == "", "nan", values).astype(np.float64)
            except ValueError:  # a column of text
                values = cells.astype(str).to_numpy()
        fields[name] = (numbers(name, values) if name in axes or not table.names else values)[rows]
    return fields if table.names else np.stack(list(fields.values()), 1, dtype=np.float64)


def write(source: Path, target: BinaryIO, labels: Array, field: str | None) -> None:
    """The source's cells stay the text that they were."""
    field, table = field or "label", _load(source, dtype=str)
    check_labels(labels, _found(table))
    lines = [*table.comments, *([table.heading] if table.heading else [])]
    if table.names and field not in table.names:
        lines[-1] = lines[-1].rstrip(" \t,;") + table.separator + field
    if source.suffix.lower() == ".pts":
        lines.append(str(len(labels)))
    target.write("".join(f"{line}\n" for line in lines).encode(errors=_ERRORS))
    table.cells[table.names.index(field) if field in table.names else table.cells.shape[1]] = labels
    options = {"header": False, "index": False, "lineterminator": "\n", "errors": _ERRORS}
    table.cells.to_csv(target, sep=table.separator, **options)


def _load(path: Path, **options: Any) -> _Table:
    text = path.read_text("utf-8-sig", _ERRORS) + "\n"
    if "\0" in text:
        raise ValueError("it must be text in UTF-8, not UTF-16 or binary")
    promised = []
    if path.suffix.lower() == ".pts":  # each scan follows a line with its number of points
        promised = re.findall(count := r"(?m)^[ \t]*(\d+)[ \t]*\n", text)
        text = re.sub(count, "", text)
    start = len(_PREAMBLE.findall(text[: 1 << 20])[0])
    comments = [line for line in text[:start].splitlines() if line.strip(" \t,;")]
    first = text[start : text.find("\n", start)] or "".join(comments[-1:])
    separator = next((mark for mark in ";\t," if mark in first), " ")

    heading, names = "", _words(first, separator)
    if start < len(text) and not any(map(_NUMBER.match, names)):
        heading, start = first, start + len(first) + 1
        if len(axis_names(names)) < 3:
            raise ValueError(f"its first line must hold numbers, or name x, y and z; got {first!r}")
    elif comments and len(axis_names(names := _words(comments[-1].lstrip("#/ "), separator))) == 3:
        heading = comments.pop()
    else:
        names = []
    if len(set(names)) < len(names):
        raise ValueError(f"its columns must have different names, got {heading!r}")

    rows = re.sub(f"(?m)^{_SKIPPED}", "", text[start:])
    cells = pandas.DataFrame(np.zeros((0, len(names) or 3)))
    if rows:
        cells = pandas.read_csv(
            io.BytesIO(rows.encode(errors=_ERRORS)),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            skipinitialspace=True,
            keep_default_na=False,
            low_memory=False,
            encoding_errors=_ERRORS,
            **options,
        )
    while rows and cells.shape[1] > max(len(names), 1) and (cells.iloc[:, -1] == "").all():
        cells = cells.iloc[:, :-1].copy()  # a separator at the end of each line
    if names:
        require_count(cells.shape[1], len(names), "columns")
    if promised:
        require_count(len(cells), sum(map(int, promised)))
    return _Table(comments, heading, names, separator, cells)


def _words(line: str, separator: str) -> list[str]:
    words = line.rstrip(" \t,;").split(separator.strip(" ") or None)
    return [word.strip(" \"'") for word in words]

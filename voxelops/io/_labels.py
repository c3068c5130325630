"""Adding labels to records and to lines of text, for the formats' writers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]


def fitted(labels: Array, dtype: DTypeLike) -> Array:
    """The labels in the type that the file stores them in, which must hold each exactly."""
    stored = labels.astype(dtype)
    if (changed := stored != labels).any():
        raise ValueError(f"the label {labels[changed][0]} does not fit the file's {stored.dtype}")
    return stored


def labelled_records(records: Array, field: str, labels: Array, added: DTypeLike) -> Array:
    """A copy with the labels in `field`. A new field comes last, with the type `added`."""
    types = {name: records.dtype[name] for name in records.dtype.names or ()}
    result = np.empty(len(records), list(({**types, field: types.get(field, added)}).items()))
    for name in types:
        result[name] = records[name]
    result[field] = fitted(labels, result.dtype[field])
    return result


def labelled_lines(lines: Sequence[bytes], column: int | None, labels: Array) -> Iterator[bytes]:
    """Lines of numbers as they were written, with the labels in this column or in a new one."""
    for line, label in zip(lines, labels.tolist(), strict=True):
        words = line.split()
        at = len(words) if column is None else column
        yield b" ".join([*words[:at], b"%d" % label, *words[at + 1 :]]) + b"\n"


def require_count(found: int, promised: int, what: str = "points") -> None:
    if found != promised:
        raise ValueError(f"it holds {found:,} {what}, but its header says {promised:,}")


def require_labels(labels: Array, count: int) -> None:
    if labels.shape != (count,):
        raise ValueError(
            f"labels must have the shape [{count}] of its points, got {[*labels.shape]}"
        )

"""Tells observers how rows of features will be taken from other rows, so `tiling` can follow."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from voxelops._ops.maps import Geometry

if TYPE_CHECKING:
    from voxelops.sparse.coordinates import Coordinates


class Link(NamedTuple):
    rows: Tensor
    """The table or the index that an op will be given."""
    inputs: Sequence["Coordinates"]
    outputs: "Coordinates | None"
    """If they are new sites."""
    window: Geometry | None
    """None where a site only takes from its own place."""


observers: list[Callable[[Link], None]] = []


def note(
    rows: Tensor,
    inputs: Sequence["Coordinates"],
    outputs: "Coordinates | None" = None,
    window: Geometry | None = None,
) -> None:
    for observer in observers:
        observer(Link(rows, inputs, outputs, window))

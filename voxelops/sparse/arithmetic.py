"""Sums and products of features at sites."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from voxelops._ops.scatter import gather
from voxelops._runtime import checks, readback
from voxelops.sparse.coordinates import Coordinates
from voxelops.sparse.status import joined
from voxelops.sparse.union import add_on_union, add_unseen, require_one_grid


def add(x: Tensor, a: Coordinates, y: Tensor, b: Coordinates) -> tuple[Tensor, Coordinates]:
    check_operands([x, y], [a, b])
    if (sites := _shared(a, b)) is not None:
        return x + y, sites
    return add_on_union([x, y], [a, b])[:2] if a.is_readable else add_unseen(x, a, y, b)


def multiply(x: Tensor, a: Coordinates, y: Tensor, b: Coordinates) -> tuple[Tensor, Coordinates]:
    check_operands([x, y], [a, b])
    if (sites := _shared(a, b)) is not None:
        return x * y, sites
    theirs = b.find(a.rows())
    both = a.kept_rows(theirs >= 0)
    theirs = gather(theirs, both, -1, check=False)
    product = gather(x, both, check=False) * gather(y, theirs, check=False)
    return product, a.joined(b).subset(both)


def _shared(a: Coordinates, b: Coordinates) -> Coordinates | None:
    """The sites of both, if the host can tell that they are equal."""
    if a is b:
        return a
    if a.cells is b.cells or (a.is_readable and readback.same_integers(a.rows(), b.rows())):
        keeps_maps = b.owns_maps and not a.owns_maps and a.frame == b.frame
        return (b.replace(parent=a.parent) if keeps_maps else a).following(a).joined(b)
    return None


def check_operands(features: Sequence[Tensor], sites: Sequence[Coordinates]) -> None:
    pairs = zip(features, sites, strict=True)
    shapes = [(one.batch_size, x.shape[1], *(one.bounds or ())) for x, one in pairs]
    require_one_grid(sites)
    for other, shape in zip(features[1:], shapes[1:], strict=True):
        checks.same_device(x=features[0], y=other)
        if shape != shapes[0]:
            raise ValueError(f"sparse tensors to combine must have one dense shape, got {shapes}")
    joined(*(one.status for one in sites))


def for_each_row(other: Any, features: Tensor, sites: Coordinates) -> Any:
    """A scalar, [C] for the channels, or [batch_size, C] for each batch element."""
    if not isinstance(other, Tensor) or other.ndim == 0:
        return other
    batch, channels = sites.batch_size, features.shape[1]
    sizes = zip(other.shape, (batch, channels)[-other.ndim :], strict=False)
    if other.ndim > 2 or any(size != 1 and size != full for size, full in sizes):
        raise ValueError(
            f"the other operand must be a scalar, [{channels}] for the channels or "
            f"[{batch}, {channels}] for each batch element, got {list(other.shape)}"
        )
    checks.same_device(features=features, other=other)
    return gather(other.expand(batch, -1), sites.batch(), check=False) if other.ndim == 2 else other

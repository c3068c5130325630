"""Sparse tensors as trees of tensors, which `torch.export`, DDP and FSDP walk."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops._runtime.torch_private import pytree
from voxelops.sparse.coordinates import Lineage
from voxelops.sparse.grids import Frame
from voxelops.sparse.status import Status
from voxelops.sparse.tensor import SparseTensor


class Context(list[Any]):
    """A tree's plain values, which exported programs store and compare.

    The `rest` is not: it is what eager code needs to rebuild the whole tensor, such as its maps.
    """

    rest: Any = None

    def __eq__(self, other: object) -> bool:
        """Stored programs may know only the first values."""
        return isinstance(other, list) and self[: len(other)] == other[: len(self)]

    def __ne__(self, other: object) -> bool:
        return not self == other


def context(values: list[Any], leaf: Any, rest: Any) -> list[Any]:
    if torch.compiler.is_dynamo_compiling():
        return values
    made = Context(values)
    made.rest = rest if _is_real(leaf) else None
    return made


def rest_of(values: list[Any], leaf: Any) -> Any:
    return values.rest if isinstance(values, Context) and _is_real(leaf) else None


def _is_real(leaf: Any) -> bool:
    """torch also builds trees of fake tensors, and of values that are no tensors at all."""
    return not torch.compiler.is_compiling() and type(leaf) is Tensor


def register(
    cls: type,
    name: str,
    attributes: Sequence[str],
    flatten: Callable[[Any], tuple[list[Any], list[Any]]],
    unflatten: Callable[[Iterable[Any], list[Any]], Any],
) -> None:
    """`attributes` name the leaves."""

    def with_keys(x: Any) -> tuple[list[tuple[Any, Any]], list[Any]]:
        leaves, values = flatten(x)
        return list(zip(map(pytree.GetAttrKey, attributes), leaves, strict=False)), values

    pytree.register_pytree_node(
        cls, flatten, unflatten, serialized_type_name=name, flatten_with_keys_fn=with_keys
    )


def _flatten(x: SparseTensor) -> tuple[list[Any], list[Any]]:
    leaves: list[Any] = [x._features, x.coords]
    if x.status is not None:
        leaves.append(x._reports)
    values = [x.spatial_shape, x.batch_size, x.status and x.status.capacity, x._sites.frame]
    return leaves, context(_nested(list, values), x.coords, {**vars(x), "_features": None})


def _unflatten(cls: type[SparseTensor], leaves: Iterable[Any], values: list[Any]) -> SparseTensor:
    features, coords, *reports = leaves
    # Older programs store fewer values.
    shape, batch_size, capacity, frame = _nested(tuple, [*values, None, None][:4])
    status = Status(capacity, tuple(reports[0])) if reports else None
    x = object.__new__(cls)
    if (rest := rest_of(values, coords)) is None:
        frame = Frame((1,) * len(shape)) if frame is None else Frame(*frame)
        x._start(shape, batch_size, Lineage(frame, status))
    else:
        vars(x).update(rest)
        if status is not None:
            x._sites = Lineage(x._sites.frame, status, x._sites.parent)
    x._features = features
    if x._coords is not coords:
        x.coords = coords
    return x


def _nested(kind: Any, value: Any) -> Any:
    """JSON has only lists."""
    if isinstance(value, (list, tuple)):
        return kind([_nested(kind, item) for item in value])
    return value


def register_tensor(cls: type[SparseTensor], name: str) -> None:
    leaves = "features", "coords", "_reports"
    register(cls, name, leaves, _flatten, functools.partial(_unflatten, cls))


register_tensor(SparseTensor, "voxelops.SparseTensor")

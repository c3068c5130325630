"""Sorting by integer keys, and counting their bits."""

from typing import Any

import torch
from torch import Tensor

from voxelops import _checks, _items
from voxelops._library import operator
from voxelops._native import native
from voxelops._scatter import gather, row_tensor


def sort_by_key(
    keys: Tensor, values: Tensor | None = None, *, mask: int | None = None
) -> tuple[Tensor, Tensor]:
    """`keys` [N] and `values` [N, ...] in ascending order of `keys & mask`; ties keep their order.

    The keys come back whole. Without `values`, their int64 positions are returned.
    """
    keys = _checks.tensor("keys", keys, _items.KEYS, "N")
    if values is not None:
        values = row_tensor("values", values, _items.MOVABLE)
        _checks.same_rows("values", values, keys.shape[0], "keys")
    _checks.same_device(keys=keys, values=values)
    half = 1 << (8 * keys.dtype.itemsize - 1)
    mask = -1 if mask is None else _checks.integer("mask", mask, -half, 2 * half - 1)
    keys, order = _sort_keys(keys, mask - 2 * half if mask >= half else mask)
    return keys, order if values is None else gather(values, order, check=False)


def count_bits(x: Tensor) -> Tensor:
    """The number of set bits in each integer, as int32. Negative ones are in two's complement."""
    return _count_bits(_checks.tensor("x", x, _items.WHOLE))


def _sort_keys_fake(keys: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return keys.new_empty(keys.shape), keys.new_empty(keys.shape, dtype=torch.int64)


@operator(_sort_keys_fake)
def _sort_keys(keys: Tensor, mask: int) -> tuple[Tensor, Tensor]:
    _checks.rows("keys", keys.shape[0])
    ordered, order = _sort_keys_fake(keys)
    native.sort_keys(_items.bits(keys), keys.dtype.is_signed, mask, _items.bits(ordered), order)
    return ordered, order


def _count_bits_fake(x: Tensor) -> Tensor:
    return x.new_empty(x.shape, dtype=torch.int32)


@operator(_count_bits_fake)
def _count_bits(x: Tensor) -> Tensor:
    counts = _count_bits_fake(x)
    native.count_bits(_items.bits(x).view(-1), counts.view(-1))
    return counts

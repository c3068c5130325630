"""A hash table in tensors: entries in order of first insertion, and an index of slots over them."""

import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops import _checks, _items
from voxelops._library import operator
from voxelops._native import module_for, native
from voxelops._scatter import gather

_DTYPES = (*_items.KEYS, torch.float32, torch.float64)


class _Storage(NamedTuple):
    """Replaced as a whole, so that a query in another thread never pairs an index with old keys."""

    keys: Tensor
    values: Tensor
    slots: Tensor


class HashTable:
    """A map between 4- or 8-byte keys and values, used a tensor of keys at a time.

    It grows by itself; `capacity` only reserves room. Every key value is legal, and keys are equal
    when their bits are. Entries keep the order of their first insertion on every device.
    """

    __module__ = "voxelops"

    def __init__(
        self,
        key_dtype: torch.dtype,
        value_dtype: torch.dtype,
        *,
        capacity: int = 0,
        device: torch.device | str = "cpu",
    ) -> None:
        for name, dtype in (("key_dtype", key_dtype), ("value_dtype", value_dtype)):
            if not isinstance(dtype, torch.dtype) or dtype not in _DTYPES:
                raise TypeError(f"{name} must be a torch dtype of 4 or 8 bytes, got {dtype!r}")
        capacity = _checks.integer("capacity", capacity, 0, _checks.MAX_ROWS)
        try:
            device = torch.device(device)
        except RuntimeError:
            raise ValueError(f"device must be a cpu or cuda device, got {device!r}") from None
        module_for(device.type)
        self._storage = _allocate(key_dtype, value_dtype, capacity, device)
        self._storage.slots.fill_(-1)
        self._size = 0
        self._lock = threading.Lock()

    @property
    def key_dtype(self) -> torch.dtype:
        return self._storage.keys.dtype

    @property
    def value_dtype(self) -> torch.dtype:
        return self._storage.values.dtype

    @property
    def device(self) -> torch.device:
        return self._storage.keys.device

    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        """Of equal keys the last wins. Without `values`, new keys get 0 and others keep theirs."""
        keys = self._checked("keys", keys, self.key_dtype)
        if values is not None:
            values = self._values_for(keys, values)
        with self._lock:
            size, storage = self._size, self._storage
            needed = size + keys.shape[0]
            _checks.rows("the table together with keys", needed)
            if grown := needed > storage.keys.shape[0]:
                storage = _allocate(self.key_dtype, self.value_dtype, needed, self.device)
                storage.keys[:size] = self._storage.keys[:size]
                storage.values[:size] = self._storage.values[:size]
            entries, total = _insert_keys(keys, size, grown, storage.keys, storage.slots)
            self._storage, self._size = storage, int(total)
            if values is None:
                storage.values[size : self._size].zero_()
            else:
                _store_last(values, entries, storage.values)

    def query(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Each key's value, or 0, and whether it was found."""
        keys, storage = self._checked("keys", keys, self.key_dtype), self._storage
        entries, found = _find_keys(keys, storage.keys, storage.slots)
        return gather(storage.values[: _checks.MAX_ROWS], entries, check=False), found

    def update(self, keys: Tensor, values: Tensor) -> Tensor:
        """Set the values of the keys that are present, and say which those are."""
        keys, storage = self._checked("keys", keys, self.key_dtype), self._storage
        values = self._values_for(keys, values)
        entries, found = _find_keys(keys, storage.keys, storage.slots)
        _store_last(values, entries, storage.values)
        return found

    def assign_arange_(self) -> None:
        """Number the entries from 0, in order of first insertion."""
        with self._lock:
            self._storage.values[: self._size] = torch.arange(self._size, device=self.device)

    def items(self) -> tuple[Tensor, Tensor]:
        """Copies of the keys and the values, in order of first insertion."""
        with self._lock:
            keys, values, _ = self._storage
            return keys[: self._size].clone(), values[: self._size].clone()

    def clear(self) -> None:
        """Remove every entry, and keep the memory."""
        with self._lock:
            self._storage.slots.fill_(-1)
            self._size = 0

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"HashTable({self.key_dtype}, {self.value_dtype}, {len(self)} on {self.device})"

    def __getstate__(self) -> dict[str, Any]:
        # As signed integers, because torch cannot unpickle the unsigned types.
        items = tuple(map(_items.bits, self.items()))
        return {"dtypes": (self.key_dtype, self.value_dtype), "items": items}

    def __setstate__(self, state: dict[str, Any]) -> None:
        keys, values = map(Tensor.view, state["items"], state["dtypes"])
        HashTable.__init__(self, keys.dtype, values.dtype, device=keys.device)
        self.insert(keys, values)

    def _checked(self, name: str, value: Tensor, dtype: torch.dtype) -> Tensor:
        value = _checks.tensor(name, value, (dtype,), "N")
        if value.device != self.device:
            raise ValueError(f"{name} must be on {self.device} like the table, got {value.device}")
        return value.detach()

    def _values_for(self, keys: Tensor, values: Tensor) -> Tensor:
        values = self._checked("values", values, self.value_dtype)
        _checks.same_rows("values", values, keys.shape[0], "keys")
        return values


def _allocate(
    key_dtype: torch.dtype, value_dtype: torch.dtype, least: int, device: torch.device
) -> _Storage:
    """Uninitialised room for a power of two of entries, with two slots for each."""
    capacity = 1 << max(least - 1, 7).bit_length()
    with torch.inference_mode(False):  # so that the table can still change outside that mode
        return _Storage(
            torch.empty(capacity, dtype=key_dtype, device=device),
            torch.empty(capacity, dtype=value_dtype, device=device),
            torch.empty(2 * capacity, dtype=torch.int32, device=device),
        )


def _insert_keys_fake(given: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    total = torch.empty((), dtype=torch.int64, device="cpu")
    return given.new_empty(given.shape, dtype=torch.int32), total


@operator(_insert_keys_fake, mutates=("stored", "slots"))
def _insert_keys(
    given: Tensor, size: int, relink: bool, stored: Tensor, slots: Tensor
) -> tuple[Tensor, Tensor]:
    entries, total = _insert_keys_fake(given)
    size = native.insert_keys(_items.bits(given), size, relink, _items.bits(stored), slots, entries)
    return entries, total.fill_(size)


def _find_keys_fake(given: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    entries = given.new_empty(given.shape, dtype=torch.int32)
    return entries, given.new_empty(given.shape, dtype=torch.bool)


@operator(_find_keys_fake)
def _find_keys(given: Tensor, stored: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
    _checks.rows("keys", given.shape[0])
    entries, found = _find_keys_fake(given)
    native.find_keys(_items.bits(given), _items.bits(stored), slots, entries, found)
    return entries, found


@operator(lambda *_: None, mutates=("stored",))
def _store_last(given: Tensor, entries: Tensor, stored: Tensor) -> None:
    native.store_last(_items.bits(given), entries, _items.bits(stored))

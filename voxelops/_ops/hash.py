"""A hash table in tensors: entries in order of first insertion, and an index of slots over them."""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._runtime import checks, native

F = TypeVar("F", bound=Callable[..., Any])
_DTYPES = (*checks.KEYS, torch.float32, torch.float64)


class _Storage(NamedTuple):
    """One native call changes it, or one assignment replaces it, so Ctrl-C never lands between."""

    keys: Tensor
    values: Tensor
    slots: Tensor
    size: Tensor


def _exclusive(method: F) -> F:
    """The method runs after all earlier work on its table, from any thread or stream."""

    @functools.wraps(method)
    def run(self: "HashTable", *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return method(self, *args, **kwargs)
        with self._lock:
            if self._stream and (stream := torch.cuda.current_stream(self.device)) != self._stream:
                stream.wait_stream(self._stream)
                for tensor in self._storage:
                    tensor.record_stream(stream)
                self._stream = stream
            return method(self, *args, **kwargs)

    return cast(F, run)


class HashTable:
    """A map between 4- or 8-byte keys and values, used an [N] tensor of keys at a time.

    Every key value is legal, and keys are equal when their bits are. Entries keep the order of
    their first insertion on every device. Threads and streams may share a table, and an insert
    happens whole or not at all.

    Args:
        key_dtype: A signed, unsigned or float type.
        value_dtype: The same.
        capacity: Only reserves room, since the table grows by itself.
        device: Of the table, and of all that it is given.

    ```python
    table = voxelops.HashTable(torch.int64, torch.float32)
    table.insert(torch.tensor([7]), torch.tensor([1.5]))
    values, found = table.query(torch.tensor([7, 8]))
    ```
    """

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
        capacity = checks.integer("capacity", capacity, 0, checks.MAX_ROWS)
        try:
            device = torch.device(device)
        except RuntimeError:
            raise ValueError(f"device must be a cpu or cuda device, got {device!r}") from None
        native.module_for(device.type)
        keys, values = (torch.empty(0, dtype=t, device=device) for t in (key_dtype, value_dtype))
        self._storage = _stored(keys, values, capacity)
        self._stream = torch.cuda.current_stream(keys.device) if keys.is_cuda else None
        self._lock = threading.RLock()
        with _registry_lock:
            _tables.add(self)

    @property
    def key_dtype(self) -> torch.dtype:
        return self._storage.keys.dtype

    @property
    def value_dtype(self) -> torch.dtype:
        return self._storage.values.dtype

    @property
    def device(self) -> torch.device:
        return self._storage.keys.device

    @_exclusive
    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        """Of equal keys the last wins. Without `values`, new keys get 0 and others keep theirs."""
        keys = self._checked("keys", keys, self.key_dtype)
        if values is not None:
            values = self._values_for(keys, values)
        storage, size = self._storage, int(self._storage.size)
        needed = size + keys.shape[0]
        checks.rows("the table together with keys", needed)
        if needed > storage.keys.shape[0]:
            storage = _stored(storage.keys[:size], storage.values[:size], needed)
        _kernels.hash_insert(keys, values, size, *storage)
        self._storage = storage

    @_exclusive
    def query(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Each key's value, or 0, and whether it was found."""
        keys, storage = self._checked("keys", keys, self.key_dtype), self._storage
        return _kernels.hash_query(keys, storage.keys, storage.values, storage.slots)

    @_exclusive
    def update(self, keys: Tensor, values: Tensor) -> Tensor:
        """Set the values of the keys that are present, and say which those are."""
        keys, storage = self._checked("keys", keys, self.key_dtype), self._storage
        values = self._values_for(keys, values)
        return _kernels.hash_update(keys, values, storage.keys, storage.values, storage.slots)

    @_exclusive
    def assign_arange_(self) -> None:
        """Number the entries from 0, in order of first insertion."""
        size = int(self._storage.size)
        self._storage.values[:size] = torch.arange(size, device=self.device)

    @_exclusive
    def items(self) -> tuple[Tensor, Tensor]:
        """Copies of the keys and the values, in order of first insertion."""
        size = int(self._storage.size)
        return self._storage.keys[:size].clone(), self._storage.values[:size].clone()

    @_exclusive
    def clear(self) -> None:
        """Remove every entry, and keep the capacity."""
        self._storage = _indexed(self._storage.keys, self._storage.values, 0)

    @_exclusive
    def __len__(self) -> int:
        return int(self._storage.size)

    def __repr__(self) -> str:
        return f"HashTable({self.key_dtype}, {self.value_dtype}, {len(self)} on {self.device})"

    def __getstate__(self) -> dict[str, Any]:
        # As signed integers, because torch cannot unpickle the unsigned types.
        items = tuple(t.view(torch.int32 if t.itemsize == 4 else torch.int64) for t in self.items())
        return {"dtypes": (self.key_dtype, self.value_dtype), "items": items}

    def __setstate__(self, state: dict[str, Any]) -> None:
        keys, values = map(Tensor.view, state["items"], state["dtypes"])
        HashTable.__init__(self, keys.dtype, values.dtype, device=keys.device)
        self.insert(keys, values)

    def _checked(self, name: str, value: Tensor, dtype: torch.dtype) -> Tensor:
        value = checks.tensor(name, value, (dtype,), "N")
        if value.device != self.device:
            raise ValueError(f"{name} must be on {self.device} like the table, got {value.device}")
        return value.detach()

    def _values_for(self, keys: Tensor, values: Tensor) -> Tensor:
        values = self._checked("values", values, self.value_dtype)
        checks.same_rows("values", values, keys.shape[0], "keys")
        return values


def _stored(keys: Tensor, values: Tensor, least: int) -> _Storage:
    """These entries, in room for a power of two of them."""
    capacity, size = 1 << max(least - 1, 7).bit_length(), keys.shape[0]
    with torch.inference_mode(False):  # so that the table can still change outside that mode
        rooms = keys.new_empty(capacity), values.new_empty(capacity)
    rooms[0][:size], rooms[1][:size] = keys, values
    return _indexed(*rooms, size)


def _indexed(keys: Tensor, values: Tensor, size: int) -> _Storage:
    with torch.inference_mode(False):
        count = torch.full((1,), size, device=keys.device)
        return _Storage(keys, values, _kernels.hash_index(keys, size), count)


# A fork waits for the work on every table, so that the child's copies are whole and unlocked.
_tables: weakref.WeakSet[HashTable] = weakref.WeakSet()
_registry_lock = threading.RLock()
_held = contextlib.ExitStack()


def _lock_all() -> None:
    _held.enter_context(_registry_lock)
    for table in list(_tables):
        _held.enter_context(table._lock)


def _unlock_all() -> None:
    _held.pop_all().close()


if sys.platform != "win32":
    os.register_at_fork(before=_lock_all, after_in_parent=_unlock_all, after_in_child=_unlock_all)

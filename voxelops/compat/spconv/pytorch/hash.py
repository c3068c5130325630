"""spconv's hash table, which reports the keys that it lacks rather than those it has."""

import torch
from torch import Tensor

import voxelops


class HashTable:
    """It grows by itself, so `max_size` only reserves room."""

    def __init__(
        self,
        device: torch.device,
        key_dtype: torch.dtype,
        value_dtype: torch.dtype,
        max_size: int = -1,
    ) -> None:
        self.device, self.key_dtype, self.value_dtype = torch.device(device), key_dtype, value_dtype
        self.is_cpu = self.device.type == "cpu"
        capacity = max(max_size, 0)
        self._table = voxelops.HashTable(key_dtype, value_dtype, capacity=capacity, device=device)

    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        self._table.insert(keys, values)

    def query(self, keys: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The values, and which keys are missing. Those leave a given `values` as it was."""
        result, found = self._table.query(keys)
        if values is not None:
            result = values.copy_(torch.where(found, result, values))
        return result, ~found

    def insert_exist_keys(self, keys: Tensor, values: Tensor) -> Tensor:
        return (~self._table.update(keys, values)).to(torch.uint8)

    def assign_arange_(self) -> Tensor:
        self._table.assign_arange_()
        return torch.tensor([len(self._table)], device=self.device)

    def items(self, max_size: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        keys, values = (part[: max_size if max_size >= 0 else None] for part in self._table.items())
        return keys, values, torch.tensor([len(keys)], device=self.device)

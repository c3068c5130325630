"""Fixed capacity: rows of -1 stand for no site, and faults stay on the device until asked for."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from voxelops._ops.voxels import OVERFLOWED, overflow_report
from voxelops._runtime import checks, torch_private

Capacity = int | tuple[int, ...]


class Status(NamedTuple):
    """What padded coordinates carry from layer to layer."""

    capacity: Capacity
    """The rows of every layer that makes new sites, or of each one still to come."""
    reports: tuple[Tensor, ...] = ()
    """Of the maps so far, in the format of `include/voxelops/maps/report.h`."""

    def take(self) -> tuple[int, "Status"]:
        """The capacity of the next layer that makes new sites, and what is left after it."""
        if not isinstance(self.capacity, tuple):
            return self.capacity, self
        if not self.capacity:
            raise ValueError("capacity must have an entry for each layer that makes new sites")
        return self.capacity[0], Status(self.capacity[1:], self.reports)

    def including(self, *reports: Tensor) -> "Status":
        known = self.reports
        for report in reports:
            if not any(report is other for other in known):
                known = (*known, report)
        return Status(self.capacity, known)

    def reading(self, batch: Tensor) -> "Status":
        """With an overflow of `voxelize`, which shows in a caller's batch indices."""
        return self.including(overflow_report(batch == OVERFLOWED))

    def to(self, device: torch.device) -> "Status":
        return Status(self.capacity, tuple(report.to(device) for report in self.reports))

    def report(self, device: torch.device) -> Tensor:
        if not self.reports:
            return torch.full((3,), -1, dtype=torch.int32, device=device)
        return functools.reduce(torch.maximum, self.to(device).reports)


def initial_status(capacity: int | Sequence[int] | None, coords: Tensor) -> Status | None:
    """For a caller's `capacity`."""
    if capacity is None:
        return None
    reports = (coords._overflow_report,) if hasattr(coords, "_overflow_report") else ()
    if isinstance(capacity, Sequence):
        return Status(tuple(_rows(entry) for entry in capacity), reports)
    return Status(_rows(capacity), reports)


def _rows(capacity: int) -> int:
    return checks.integer("capacity", capacity, 1, checks.MAX_ROWS)


def joined(status: Status | None, *others: Status | None) -> Status | None:
    """The first one's capacity, with the reports of all."""
    if any((other is None) != (status is None) for other in others):
        raise ValueError("sparse tensors must all have a capacity, or none of them")
    if status is None:
        return None
    return status.including(*(r for other in others if other is not None for r in other.reports))


def nan_after_fault(values: Tensor, status: Status | None) -> Tensor:
    """A plain tensor has no flag to read, so after a fault all its values are NaN."""
    if status is None:
        return values
    sound = status.report(values.device).amax(0) < 0
    if values.is_floating_point():
        return torch.where(sound, values, torch.nan)
    torch_private.assert_async(
        sound, "a sparse tensor overflowed its capacity, or has bad coordinates"
    )
    return values


def raise_report(stray: int, repeated: int, needed: int) -> None:
    if stray >= 0:
        raise ValueError(
            "coords must lie within spatial_shape and batch_size, or be rows of -1 after all such "
            f"rows, but row {checks.MAX_EXTENT - stray} is neither"
        )
    if repeated >= 0:
        raise ValueError(
            f"coords must have no duplicates, but row {checks.MAX_EXTENT - repeated} repeats one; "
            "dynamic_scatter merges such rows"
        )
    if needed == 0:
        raise ValueError("voxelize overflowed: a cloud has more voxels than max_voxels")
    if needed > 0:
        raise ValueError(
            f"a layer overflowed: it needs a capacity of {needed}, and with those sites the layers "
            "after it may need more"
        )

"""Fixed capacity: rows of -1 stand for no site, and faults wait on the device until asked for."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from voxelops._runtime import checks

Capacity = int | tuple[int, ...]


class Padding(NamedTuple):
    """What a padded tensor carries from layer to layer."""

    capacity: Capacity
    """The rows of every layer that makes new sites, or of each one still to come."""
    reports: tuple[Tensor, ...] = ()
    """Of the maps so far, in the format of `include/voxelops/maps/report.h`."""

    def take(self) -> tuple[int, "Padding"]:
        """The capacity of the next layer that makes new sites, and what is left after it."""
        if not isinstance(self.capacity, tuple):
            return self.capacity, self
        if not self.capacity:
            raise ValueError("capacity must have an entry for each layer that makes new sites")
        return self.capacity[0], Padding(self.capacity[1:], self.reports)

    def including(self, *reports: Tensor | None) -> "Padding":
        known = self.reports
        for report in reports:
            if report is not None and not any(report is other for other in known):
                known = (*known, report)
        return Padding(self.capacity, known)

    def report(self, device: torch.device) -> Tensor:
        if not self.reports:
            return torch.full((3,), -1, dtype=torch.int32, device=device)
        return functools.reduce(torch.maximum, (report.to(device) for report in self.reports))


def checked_capacity(value: int | Sequence[int]) -> Capacity:
    if isinstance(value, Sequence):
        return tuple(checks.integer("capacity", rows, 1, checks.MAX_ROWS) for rows in value)
    return checks.integer("capacity", value, 1, checks.MAX_ROWS)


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
    if needed >= 0:
        raise ValueError(
            f"a layer overflowed: it needs a capacity of {needed}, and with those sites the layers "
            "after it may need more"
        )

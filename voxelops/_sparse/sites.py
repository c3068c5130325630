"""The sites of sparse tensors, and the kernel maps that are cached on them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops._ops.maps import Geometry, KernelMap, build_map, geometry
from voxelops._ops.scatter import gather
from voxelops._runtime import host


class Sites:
    """Coordinates that no caller holds, so the maps cached on them cannot go stale.

    `checked` ones are known to be distinct and in range, apart from padding. A caller's padded
    sites never are: their faults only go into `report`.
    """

    padded = False
    report: Tensor | None = None
    merged: tuple["Sites", Tensor] | None = None
    """For callers that tolerate duplicates: the distinct sites, and each row's place in them."""

    def __init__(
        self,
        coords: Tensor,
        shape: tuple[int, ...],
        batch_size: int,
        checked: bool = False,
        padded: bool = False,
    ) -> None:
        self.coords, self.shape, self.batch_size = coords, shape, batch_size
        self.checked, self.padded = checked, padded
        # Links go from inputs to outputs only. Without cycles, maps are freed with their tensors.
        self._maps: dict[tuple[Any, ...], tuple[KernelMap, Sites | None]] = {}

    def mapped(self, window: Geometry, capacity: int | None = None) -> tuple[KernelMap, "Sites"]:
        """The window's map on these sites, and the sites of its outputs."""
        key = (
            *window,
            capacity,
            None if torch.compiler.is_compiling() else host.scope(self.coords),
        )
        if key not in self._maps:
            self._maps[key] = self._built(window, capacity)
        map, other = self._maps[key]
        return map, self if other is None else other

    def _built(self, window: Geometry, capacity: int | None) -> tuple[KernelMap, "Sites | None"]:
        check, stays = not self.checked and self.report is None, window.kind == "submanifold"
        if stays and self.padded:
            capacity = 0
        map, report = build_map(self.coords, self.shape, self.batch_size, window, check, capacity)
        if not self.padded:
            self.checked = True
        elif stays and check:
            self.report = report
        if stays:
            return map, None
        outputs = Sites(map.out_coords, map.out_shape, self.batch_size, True, self.padded)
        outputs.report = report if self.padded else None
        return map, outputs

    def valid_coords(self) -> Tensor:
        """The coordinates, after a check. Where that cannot raise, a bad row becomes padding."""
        if self.checked:
            return self.coords
        map, _ = self.mapped(geometry(len(self.shape), "submanifold", 1))
        if not self.padded and not torch.compiler.is_compiling():
            return self.coords
        # A graph drops a check whose result it does not use.
        return gather(self.coords, map._table[:, 0], -1, check=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_maps": {}}


class Step(NamedTuple):
    """A layer's move to other sites, which an inverse layer can undo."""

    map: KernelMap
    before: Sites
    after: Sites


def can_compare(sites: Sites) -> bool:
    """Whether the host may look at coordinates. A graph cannot, and padded tensors never wait."""
    return not sites.padded and not torch.compiler.is_compiling()


def same_coords(a: Tensor, b: Tensor) -> bool:
    return a.device == b.device and torch.equal(a, b)


def require_same(a: Sites, b: Sites, message: str) -> None:
    """Raise unless both hold the same rows. Where the host cannot look, the device asserts."""
    if a is b:
        return
    if can_compare(a):
        if not same_coords(a.coords, b.coords):
            raise ValueError(message)
        return
    torch._check_value(a.coords.shape[0] == b.coords.shape[0], lambda: message)
    torch._assert_async((a.coords == b.coords).all(), message)

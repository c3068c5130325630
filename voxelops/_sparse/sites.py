"""The sites of sparse tensors, and the kernel maps that are cached on them."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops.lookup import map_onto
from voxelops._ops.maps import Geometry, KernelMap, build_map, geometry, map_of
from voxelops._ops.scatter import gather
from voxelops._runtime import cache, readback, torch_private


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
        # Each window's latest map onto given sites, and their coordinates.
        self._onto: dict[tuple[Any, ...], tuple[KernelMap, Tensor]] = {}

    def _key(self, window: Geometry, capacity: int | None = None) -> tuple[Any, ...]:
        scope = None if torch.compiler.is_compiling() else cache.stream_key(self.coords)
        return *window, capacity, scope

    def mapped(self, window: Geometry, capacity: int | None = None) -> tuple[KernelMap, "Sites"]:
        """The window's map on these sites, and the sites of its outputs."""
        key = self._key(window, capacity)
        if (known := self._maps.get(key)) is None:
            known = self._maps[key] = self._built(window, capacity)
        map, other = known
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

    def onto(self, window: Geometry, targets: "Sites") -> KernelMap:
        """The window's map from these sites to given ones."""
        if window.kind == "submanifold" and targets is self:
            return self.mapped(window)[0]
        if window.kind == "regular" and (known := self._known(window, targets)) is not None:
            return known
        key = self._key(window)
        if key not in self._onto or self._onto[key][1] is not targets.coords:
            self._onto[key] = self._built_onto(window, targets), targets.coords
        return self._onto[key][0]

    def _known(self, window: Geometry, targets: "Sites") -> KernelMap | None:
        """The map of a regular layer with these sizes that has led from here to `targets`."""
        for key, (map, outputs) in self._maps.items():
            if outputs is targets and key[:5] == ("regular", *window[1:5]):
                return map if key[-1] == self._key(window)[-1] else None
        return None

    def _built_onto(self, window: Geometry, targets: "Sites") -> KernelMap:
        transposed = window.kind == "transposed"
        if transposed and (forward := targets._known(window, self)) is not None:
            return reversed_map(forward)
        coords, wanted = self.valid_coords().int(), targets.valid_coords().int()
        table = map_onto(coords, self.shape, self.batch_size, wanted, window)
        ends = coords, self.shape, wanted, targets.shape
        return map_of(table, *ends, window.kernel_size, transposed)

    def past_the_edge(self, window: Geometry) -> Tensor | None:
        """How many sites a regular window reaches only with `ceil_mode`; None if none can be told.

        The count is on its way to the host, and is there once `mapped` has made the window's map.
        """
        if max(window.stride) == 1 or self.padded or not readback.has_values(self.coords):
            return None
        if self._key(window) in self._maps:
            return None
        lost = None
        for axis, sizes in enumerate(zip(self.shape, *window[1:], strict=True), 1):
            extent, kernel, stride, padding, dilation, overhang = sizes
            span = dilation * (kernel - 1) + 1
            last, spare = divmod(extent + 2 * padding - span, stride)
            first = last * stride - padding + max(span, stride)
            if spare and not overhang and first < extent:
                beyond = self.coords[:, axis] >= first
                lost = beyond if lost is None else lost | beyond
        return None if lost is None else readback.to_host_async(lost.count_nonzero())

    def valid_coords(self) -> Tensor:
        """The coordinates, after a check. Where that cannot raise, a bad row becomes padding."""
        if self.checked:
            return self.coords
        map, _ = self.mapped(geometry(len(self.shape), "submanifold", 1))
        if not self.padded and not torch.compiler.is_compiling():
            return self.coords
        # A graph drops a check whose result it does not use.
        return gather(self.coords, map._table[:, 0], -1, check=False)

    def subset(self, rows: Tensor, alone: bool = False) -> "Sites":
        """The sites of distinct rows, where -1 is padding. `alone` makes them a batch of one."""
        coords = cache.cacheable_copy(gather(self.valid_coords(), rows, -1, check=False))
        if alone:
            coords[:, 0].clamp_(max=0)
        chosen = Sites(coords, self.shape, 1 if alone else self.batch_size, True, self.padded)
        chosen.report = self.report
        return chosen

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_maps": {}, "_onto": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _onto={})


class Step(NamedTuple):
    """A layer's move to other sites, which an inverse layer can undo."""

    map: KernelMap
    before: Sites
    after: Sites
    window: Geometry | None = None

    def pruned(self, rows: Tensor, whole: Sites, kept: Sites) -> "Step":
        """The step to the `kept` rows of a tensor that was on the sites `whole`."""
        # Other sites than its own stay different, for an inverse layer to notice.
        after, map = kept if whole is self.after else self.after.subset(rows), self.map
        table = gather(map._table, rows, -1, check=False)
        ends = map.in_coords, map.in_shape, after.coords.int(), map.out_shape
        return Step(
            map_of(table, *ends, map.kernel_size, map.transposed), self.before, after, self.window
        )


def reversed_map(map: KernelMap) -> KernelMap:
    """The map back. It has the transposed weight layout, whatever it undoes."""
    table = _kernels.reverse_table(map._table, map._inputs)
    ends = map.out_coords, map.out_shape, map.in_coords, map.in_shape
    return map_of(table, *ends, map.kernel_size, True)


def can_compare(sites: Sites) -> bool:
    """Whether the host may look at coordinates. A graph cannot, and padded tensors never wait."""
    return not sites.padded and not torch.compiler.is_compiling()


def require_same(a: Sites, b: Sites, message: str) -> None:
    """Raise unless both hold the same rows. Where the host cannot look, the device asserts."""
    if a is b:
        return
    if can_compare(a):
        if not readback.same_integers(a.coords, b.coords):
            raise ValueError(message)
        return
    torch_private.check_value(a.coords.shape[0] == b.coords.shape[0], lambda: message)
    torch_private.assert_async((a.coords == b.coords).all(), message)

"""The sites of sparse tensors, and the kernel maps that lead to them."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops import lookup
from voxelops._ops.maps import Geometry, KernelMap, build_map, geometry, is_validated, map_of
from voxelops._ops.scatter import gather, scatter
from voxelops._ops.voxels import OVERFLOWED
from voxelops._runtime import cache, checks, readback, torch_private
from voxelops.sparse import grids, links
from voxelops.sparse.grids import Frame, Ints
from voxelops.sparse.status import Status, joined, raise_report

_BOX = ("cells", "shape", "batch_size", "origin")
_FIELDS = (*_BOX, "frame", "status", "parent", "checked", "owns_maps")
EDITED = "coords had an edit that torch does not count; after one, assign coords.clone()"
_SPOILT = "coords must be distinct and within spatial_shape and batch_size, also after an edit"


class Parent(NamedTuple):
    """The sites before the latest strided layer that is not yet undone, and that layer's window."""

    sites: "Coordinates"
    window: Geometry


class Lineage(NamedTuple):
    """What coordinates inherit, whatever their rows are."""

    frame: Frame
    status: Status | None = None
    parent: Parent | None = None


class Merged(NamedTuple):
    """How rows with duplicates became sites, which are in order of first appearance."""

    sites: "Coordinates"
    first: Tensor
    """Each site's first row."""
    inverse: Tensor
    """Each row's site."""

    def reduced(self, features: Tensor, reduce: str) -> Tensor:
        """For each site the "first" of its rows, or their reduction."""
        checks.same_rows("features", features, self.inverse.shape[0], "the coordinates")
        if reduce == "first":
            return gather(features, self.first, check=False)
        return scatter(features, self.inverse, self.first.shape[0], reduce, check=False)


class Coordinates:
    """The sites of a sparse tensor. No caller holds their rows, so their maps cannot go stale.

    The kernels see `cells`: int32 [N, 1 + D] rows within `batch_size` and `shape`. With bounds,
    these are the coordinates and `origin` is None. Without, the coordinates are `origin` plus the
    cells, and `shape` is just a box that holds them. With a `status`, rows of -1 are padding.
    `checked` cells are known to be distinct and in range; padded ones always are.

    A map is kept by the sites of its outputs, if they are a layer's result (`owns_maps`). Inputs
    refer to their outputs weakly, and outputs to their `parent` strongly. So dropping a network's
    results frees all its maps, without the garbage collector.
    """

    def __init__(
        self,
        cells: Tensor,
        shape: Ints,
        batch_size: int,
        origin: Ints | None,
        frame: Frame,
        status: Status | None = None,
        parent: Parent | None = None,
        checked: bool = False,
        owns_maps: bool = False,
    ) -> None:
        self.cells, self.shape, self.batch_size, self.origin = cells, shape, batch_size, origin
        self.frame, self.status, self.parent = frame, status, parent
        self.checked, self.owns_maps = checked, owns_maps
        self.bounds = shape if origin is None else None
        """The spatial shape. Where a library tolerates rows past it, `shape` grows to hold them."""
        self.merged: Merged | None = None
        """For libraries that tolerate duplicates, once some were found."""
        self._was_valid = False
        """Only an edit that torch has not seen could have spoilt them, so no check has to sync."""
        self._rows: Tensor | None = None
        self._maps: dict[tuple[Any, ...], KernelMap] = {}
        self._outputs: dict[tuple[Any, ...], Any] = {}

    @staticmethod
    def of(
        rows: Tensor,
        shape: Ints | None,
        batch_size: int | None,
        lineage: "Lineage | Coordinates",
        duplicates: bool = False,
    ) -> "Coordinates":
        """From a caller's integer rows of batch index and position, which are copied.

        A caller that tolerates `duplicates` goes on with `distinct`.
        """
        padded, compiling = lineage.status is not None, torch.compiler.is_compiling()
        if lineage.status is not None:
            lineage = Lineage(lineage.frame, lineage.status.reading(rows[:, 0]), lineage.parent)
            rows = rows.masked_fill(rows[:, :1] == OVERFLOWED, -1)
        copy, origin = cache.cacheable_copy(rows), None
        if shape is None or batch_size is None:
            origin, shape, batch_size = grids.box_around(rows, batch_size, padded)
            wide = rows.long() if -(2**31) in origin else rows  # int32 cannot negate that one
            cells = grids.shifted(wide, [-low for low in origin], padded)
            # No op may fail on a stray row before the graph's check of it has run.
            cells = cells.clamp(min=-int(padded)) if compiling else cells
            cells = cache.cacheable_copy(cells.int())
        elif rows.dtype == torch.int32:
            cells = copy
        else:
            cells = cache.cacheable_copy(rows.clamp(-(2**31), checks.MAX_EXTENT).int())
        inherited = lineage.frame, lineage.status, lineage.parent
        sites = Coordinates(cells, shape, batch_size, origin, *inherited, False, compiling)
        if padded:
            return sites if duplicates else sites._reported()
        sites._rows = copy
        sites._was_valid = (
            origin is None and not compiling and is_validated(rows, shape, batch_size)
        )
        return sites

    def replace(self, **changes: Any) -> "Coordinates":
        """A copy with other fields. With the same cells, it shares the maps."""
        twin = Coordinates(**{**{name: getattr(self, name) for name in _FIELDS}, **changes})
        if "shape" not in changes and "origin" not in changes:
            twin.bounds = self.bounds
        if "cells" not in changes:
            twin.merged, twin._rows = self.merged, self._rows
            twin._maps = self._maps if self.owns_maps else {}
        return twin

    def joined(self, *others: "Coordinates") -> "Coordinates":
        """These sites, with the faults that others have had too."""
        status = joined(self.status, *(other.status for other in others))
        return self if status is None else self.replace(status=status)

    def following(self, inputs: "Coordinates") -> "Coordinates":
        """These sites as the outputs of a layer on `inputs`, whose capacities go on counting."""
        status = joined(inputs.status, self.status)
        return self if status is None else self.replace(status=status)

    @property
    def is_readable(self) -> bool:
        """Whether the host may look at the rows. A graph cannot, and padded sites never sync."""
        return self.status is None and not torch.compiler.is_compiling()

    def rows(self) -> Tensor:
        """The coordinates themselves, which must not be changed."""
        if self._rows is not None:
            return self._rows
        if self.origin is None:
            return self.cells
        rows = grids.shifted(self.cells, self.origin, self.status is not None)
        if self.is_readable:
            self._rows = rows
        return rows

    def valid_cells(self) -> Tensor:
        """The cells, after a check."""
        if self.checked:
            return self.cells
        map, _ = self._build(geometry(len(self.shape), "submanifold", 1), self.shape)
        if not torch.compiler.is_compiling():
            return self.cells
        # A graph drops a check whose result it does not use.
        return gather(self.cells, map._table[:, 0], -1, check=False)

    def batch(self) -> Tensor:
        """Each row's batch index, or -1 for padding."""
        return self.valid_cells()[:, 0]

    def _reported(self) -> "Coordinates":
        """Padded sites cannot raise, so a bad row becomes padding and goes into the status."""
        assert self.status is not None
        map, report = self._build(geometry(len(self.shape), "submanifold", 1), self.shape)
        cells = cache.cacheable_copy(gather(self.cells, map._table[:, 0], -1, check=False))
        return self.replace(cells=cells, status=self.status.including(report), checked=True)

    def _build(
        self, window: Geometry, out_shape: Ints, capacity: int | None = None
    ) -> tuple[KernelMap, Tensor]:
        asserts = self._was_valid and not self.checked and window.kind == "submanifold"
        if capacity is None and (asserts or self.status is not None):
            capacity = 0  # a submanifold map only needs to know of the padding
        sizes = self.shape, self.batch_size, window, not self.checked, capacity, out_shape
        try:
            built = build_map(self.cells, *sizes)
        except checks.DuplicateCoordinatesError as error:
            if self.origin is None:
                raise
            raise type(error)(f"{error} (positions count from {self.origin})") from None
        if asserts:
            # A sound report is -1 and any other is huge. It lets rows of -1 at the end pass.
            checks.holds(built[1] < self.cells[-1:, :1], _SPOILT)
        self.checked = True
        return built

    def _key(self, window: Geometry) -> tuple[Any, ...]:
        scope = "graph" if torch.compiler.is_compiling() else cache.stream_key(self.cells)
        return window[:5], scope

    def slide(self, window: Geometry) -> tuple[KernelMap, "Coordinates"]:
        """The window's map from these sites, and the sites of its outputs."""
        key, stays = self._key(window), window.kind == "submanifold"
        if stays and self.owns_maps:
            if (map := self._maps.get(key)) is None:
                map = self._maps[key] = self._build(window, self.shape)[0]
                links.note(map._table, [self], None, window)
            return map, self
        in_graph, link = key[1] == "graph", (key, window.output_padding)
        known = self._outputs.get(link)
        if known is not None and (outputs := known if in_graph else known()) is not None:
            return self.onto(window, outputs), outputs
        if stays:
            map, outputs = self._build(window, self.shape)[0], self.replace(owns_maps=True)
        else:
            map, outputs = self._strided(window)
        outputs._maps[key] = map
        links.note(map._table, [self], None if stays else outputs, window)
        if not in_graph:
            self._outputs[link] = weakref.ref(outputs)
        elif self.owns_maps:  # not every version of the compiler can trace a weak reference
            self._outputs[link] = outputs
        return map, outputs

    def _strided(self, window: Geometry) -> tuple[KernelMap, "Coordinates"]:
        origin, shape = self.box_after(window)
        local = window if origin is None else grids.in_cells(window, self.origin, origin)
        capacity, status = (None, None) if self.status is None else self.status.take()
        map, report = self._build(local, shape, capacity)
        status = None if status is None else status.including(report)
        moves = max(window.kernel_size + window.stride) > 1 or any(window.padding)
        parent = Parent(self, window) if moves else self.parent
        box = map.out_coords, shape, self.batch_size, origin
        return map, Coordinates(*box, self.frame.after(window), status, parent, True, True)

    def box_after(self, window: Geometry) -> tuple[Ints | None, Ints]:
        """The origin and the shape of the window's outputs."""
        if self.origin is None:
            return None, window.out_shape(self.bounds or self.shape)
        return grids.box_after(window, self.origin, self.shape)

    def onto(self, window: Geometry, targets: "Coordinates") -> KernelMap:
        """The window's map from these sites to given ones."""
        if window.kind == "submanifold":
            if targets.cells is self.cells:
                return targets.slide(window)[0]
            window = window.centered()
        if (map := targets._map_from(self, window)) is not None:
            return map
        back = window.opposite()
        if (map := self._map_from(targets, back)) is not None:
            return reversed_map(map)
        if window.kind == "transposed":
            return reversed_map(targets.onto(back, self))
        local = grids.in_cells(window, self.origin, targets.origin)
        cells, wanted = self.valid_cells(), targets.valid_cells()
        table = lookup.map_onto(cells, self.shape, self.batch_size, wanted, local)
        links.note(table, [self], None, window)
        ends = self.cells, self.shape, targets.cells, targets.shape
        map = map_of(table, *ends, window.kernel_size, False)
        if targets.owns_maps:
            targets._maps[targets._key(window)] = map
        return map

    def _map_from(self, inputs: "Coordinates", window: Geometry) -> KernelMap | None:
        map = self._maps.get(self._key(window))
        return map if map is not None and map.in_coords is inputs.cells else None

    def find(self, rows: Tensor) -> Tensor:
        """The site at each integer row of batch index and position, or -1."""
        if self.origin is not None:
            rows = grids.shifted(rows.long(), [-low for low in self.origin], False)
        return lookup.find_rows(self.valid_cells(), self.shape, self.batch_size, rows)

    def corners(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The sites around each real position, or -1, and their linear weights."""
        if self.origin is not None:
            positions = grids.shifted(positions.double(), [-low for low in self.origin], False)
        return lookup.corners(self.valid_cells(), self.shape, self.batch_size, positions)

    def subset(self, rows: Tensor) -> "Coordinates":
        """The sites at distinct row numbers, where -1 is padding."""
        cells = cache.cacheable_copy(gather(self.valid_cells(), rows, -1, check=False))
        sites = self.replace(cells=cells, checked=True, owns_maps=False)
        links.note(rows, [self], sites)
        return sites

    def kept_rows(self, keep: Tensor) -> Tensor:
        """The numbers of the rows at which `keep` is set. Padded sites keep their row count."""
        padded = self.status is not None
        return _kernels.kept_rows(keep & (self.cells[:, 0] >= 0) if padded else keep, padded)

    def distinct(self) -> "Coordinates":
        """The one rule for duplicates: a site takes the place of its first row.

        Sets `merged`, unless the host can tell that there are none. Stray rows are in no site.
        """
        if self.checked or self.merged is not None:
            return self if self.merged is None else self.merged.sites
        cells, count = self.cells, self.cells.shape[0]
        # A lookup finds the last of equal rows.
        last = lookup.find_rows(cells.flip(0), self.shape, self.batch_size, cells)
        leader = torch.where(last >= 0, count - 1 - last, -1)
        leads = leader == torch.arange(count, dtype=torch.int32, device=cells.device)
        first = cache.cacheable_copy(self.kept_rows(leads).long())
        if self.is_readable and len(first) == count:
            self.checked = True
            return self
        inverse = cache.cacheable_copy(gather(leads.long().cumsum(0) - 1, leader, -1, check=False))
        cells = cache.cacheable_copy(gather(cells, first, -1, check=False))
        self.merged = Merged(self.replace(cells=cells, checked=True), first, inverse)
        return self.merged.sites

    def merged_rows(self, features: Tensor, reduce: str = "sum") -> Tensor:
        """One row for each distinct site."""
        return features if self.merged is None else self.merged.reduced(features, reduce)

    def spread_rows(self, features: Tensor) -> Tensor:
        """The reverse of `merged_rows`: each row gets its site's features."""
        if self.merged is None:
            return features
        return gather(features, self.merged.inverse, check=False)

    def levels(self) -> list["Coordinates"]:
        """These sites, then each parent's."""
        return [self] if self.parent is None else [self, *self.parent.sites.levels()]

    def _changed(self, change: Callable[["Coordinates"], dict[str, Any]]) -> "Coordinates":
        """A copy in which each level has the fields that `change` gives for it."""
        changes = change(self)
        parent = self.parent and Parent(self.parent.sites._changed(change), self.parent.window)
        return self.replace(**changes, parent=parent, owns_maps=False)

    def to(self, device: torch.device, non_blocking: bool = False) -> "Coordinates":
        """On another device, with every level above. Maps are built again when needed."""
        if self.cells.device == device:
            return self
        # A copy to the host must have arrived before a kernel reads it.
        early = non_blocking and self.cells.is_cpu
        return self._changed(
            lambda level: {
                "cells": cache.cacheable_copy(level.cells.to(device, non_blocking=early)),
                "status": level.status and level.status.to(device),
            }
        )

    def trimmed(self) -> "Coordinates":
        """Without padding, after one sync. Raises for what the status reports."""
        if self.status is None:
            return self
        live = torch.stack([(level.cells[:, 0] >= 0).sum() for level in self.levels()])
        found = torch.cat([self.status.report(self.cells.device), live]).tolist()
        raise_report(*found[:3])
        counts = iter(found[3:])
        return self._changed(lambda level: {"cells": level.cells[: next(counts)], "status": None})

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, without the maps."""
        parent, merged = self.parent, self.merged
        return {
            **{name: getattr(self, name) for name in _BOX},
            "bounds": self.bounds,
            "frame": tuple(self.frame),
            "status": self.status and tuple(self.status),
            "parent": parent and (parent.sites.__getstate__(), tuple(parent.window)),
            "merged": merged and (merged.sites.cells, *merged[1:]),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        status, parent, merged = state["status"], state["parent"], state["merged"]
        fields = {name: state[name] for name in _BOX}
        fields.update(frame=Frame(*state["frame"]), status=status and Status(*status))
        fields.update(parent=parent and Parent(restored(parent[0]), Geometry(*parent[1])))
        Coordinates.__init__(self, **fields, checked=status is not None)
        self.bounds = state.get("bounds", self.bounds)
        self.merged = merged and Merged(self.replace(cells=merged[0]), *merged[1:])


class MapOwner:
    """Takes these sites' maps with it. Results hold one where their inputs keep the sites."""

    def __init__(self, levels: Iterable[Coordinates]) -> None:
        self.levels = levels

    def __del__(self) -> None:
        for sites in list(self.levels):
            sites._maps.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # a copy has no maps


def restored(state: dict[str, Any]) -> Coordinates:
    sites = object.__new__(Coordinates)
    sites.__setstate__(state)
    return sites


def reversed_map(map: KernelMap) -> KernelMap:
    table = _kernels.reverse_table(map._table, map._inputs)
    ends = map.out_coords, map.out_shape, map.in_coords, map.in_shape
    return map_of(table, *ends, map.kernel_size, not map.transposed)


def require_same(a: Coordinates, b: Coordinates, message: str) -> None:
    """Raise unless both hold the same rows. Where the host cannot look, the device asserts."""
    if a.cells is b.cells:
        return
    if a.is_readable:
        if not readback.same_integers(a.rows(), b.rows()):
            raise ValueError(message)
        return
    torch_private.promise(a.cells.shape[0] == b.cells.shape[0], lambda: message)
    torch_private.assert_async((a.rows() == b.rows()).all(), message)


def version_key(coords: Tensor) -> tuple[Any, ...] | None:
    """What shows an edit of a caller's coordinates, where comparing their values would sync."""
    if not cache.trusts_version(coords) or coords.is_inference():
        return None
    return cache.version_key(coords)

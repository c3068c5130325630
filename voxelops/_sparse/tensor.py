"""A batch of sparse feature maps."""

import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeVar

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops import lookup, maps
from voxelops._ops.scatter import gather
from voxelops._runtime import cache, checks, readback
from voxelops._runtime.names import public
from voxelops._sparse.padding import Padding, checked_capacity, raise_report
from voxelops._sparse.sites import Sites, Step, can_compare
from voxelops._sparse.union import add_on_union, add_unseen

Self = TypeVar("Self", bound="SparseTensor")
_ADDS = torch.add, Tensor.add, Tensor.__add__, Tensor.__radd__, Tensor.__iadd__
_PRODUCTS = torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__, Tensor.__imul__


@dataclass(init=False, repr=False, eq=False)
class _Fields:
    """DistributedDataParallel looks for a model's outputs in dataclasses, and in no other class."""

    features: Tensor
    coords: Tensor
    spatial_shape: Sequence[int]
    batch_size: int


@public("voxelops")
class SparseTensor(_Fields):
    """[N, C] features at N distinct sites: int32 [N, 1 + D] rows of batch index and position.

    With a `capacity`, for inference, the host never waits. Rows of -1 after the others are then
    padding, and a layer that makes new sites gives exactly `capacity` rows. A sequence gives one
    capacity for each such layer in turn.
    """

    # At least one is set: `_coords` once a caller holds it, `_sites` once a layer needed them.
    _coords: Tensor | None = None
    _sites: Sites | None = None
    # On CUDA, what `_coords` was when `_sites` last matched it.
    _stamp: tuple[Any, ...] | None = None
    _steps: tuple[Step, ...] = ()
    _padding: Padding | None = None

    def __init__(
        self,
        features: Tensor,
        coords: Tensor,
        spatial_shape: Sequence[int],
        batch_size: int,
        *,
        capacity: int | Sequence[int] | None = None,
    ) -> None:
        self.spatial_shape = maps.checked_shape(spatial_shape)
        self.batch_size = checks.integer("batch_size", batch_size)
        self._coords = maps.checked_coords(coords, len(self.spatial_shape))
        self.features = checked_rows(features, self._coords)
        self._sites, self._stamp, self._steps = None, None, ()
        self._padding = None if capacity is None else Padding(checked_capacity(capacity))

    @property
    def coords(self) -> Tensor:
        """This tensor's own coordinates. Layers notice when they are changed in place."""
        if self._coords is None:
            sites = self._sites
            assert sites is not None
            self._coords = cache.cacheable_copy(sites.coords)
            if can_compare(sites):
                self._stamp = _stamp_of(self._coords)
                if sites.checked:
                    maps.mark_validated(self._coords, sites.shape, sites.batch_size)
        return self._coords

    @coords.setter
    def coords(self, coords: Tensor) -> None:
        self._coords, self._stamp = coords, None

    def _current_sites(self) -> Sites:
        sites = self._sites
        if sites is not None and self._still_on(sites):
            return sites
        shape, padded = maps.checked_shape(self.spatial_shape), self._padding is not None
        batch_size = checks.integer("batch_size", self.batch_size)
        coords = maps.checked_coords(self.coords, len(shape))
        sites = Sites(cache.cacheable_copy(coords), shape, batch_size, False, padded)
        if can_compare(sites):
            sites.checked = maps.is_validated(coords, shape, batch_size)
            self._sites, self._stamp = sites, _stamp_of(coords)
        return sites

    def _still_on(self, sites: Sites) -> bool:
        shape, held = self.spatial_shape, self._coords
        if (
            tuple(shape) if isinstance(shape, (tuple, list)) else maps.checked_shape(shape)
        ) != sites.shape:
            return False
        if self.batch_size != sites.batch_size:
            return False
        if held is None:
            return True
        if not can_compare(sites) or not isinstance(held, Tensor):
            return False
        if self._stamp is not None and self._stamp == _stamp_of(held):
            return True
        # By value, which sees edits through NumPy too.
        return readback.same_integers(sites.coords, held)

    def _moved(self: Self, features: Tensor, sites: Sites, steps: tuple[Step, ...] = ()) -> Self:
        """What a layer makes of this tensor."""
        result = object.__new__(type(self))
        result.features, result._coords, result._sites, result._steps = features, None, sites, steps
        result.spatial_shape, result.batch_size = sites.shape, sites.batch_size
        result._padding = None if self._padding is None else self._padding.including(sites.report)
        return result

    def with_features(self: Self, features: Tensor) -> Self:
        """Other features on the same sites, sharing this tensor's maps."""
        sites = self._current_sites()
        return self._moved(checked_rows(features, sites.coords), sites, self._steps)

    def dense(self) -> Tensor:
        """[batch_size, C, *spatial_shape], with zeros at the other sites."""
        sites = self._current_sites()
        coords, features = sites.valid_coords().long(), checked_rows(self.features, sites.coords)
        if sites.padded:
            # Padding repeats the first row, or writes zeros to the first cell if there is none.
            live = coords[:, :1] >= 0
            coords = torch.where(live, coords, coords[:1]).clamp(min=0)
            features = torch.where(live, features, features[:1].masked_fill(~live[:1], 0))
        out = features.new_zeros((sites.batch_size, features.shape[1], *sites.shape))
        out.movedim(1, -1)[coords.unbind(1)] = features
        return out

    @property
    def overflow(self) -> Tensor:
        """A bool scalar on the device: whether some layer had more sites than its capacity."""
        return (self._padding or Padding(0)).report(self.features.device)[2] >= 0

    @property
    def _reports(self) -> list[Tensor]:
        return [] if self._padding is None else list(self._padding.reports)

    def trimmed(self) -> "SparseTensor":
        """The ordinary tensor, after one wait. Raises for an overflow and for bad coordinates."""
        if self._padding is None:
            return self
        sites = self._current_sites()
        levels = [
            sites.valid_coords(),
            *(c for s in self._steps for c in (s.before.coords, s.after.coords)),
        ]
        report = self._padding.including(sites.report).report(sites.coords.device)
        live = torch.stack([(coords[:, 0] >= 0).sum() for coords in levels])
        stray, repeated, needed, rows, *counts = torch.cat([report, live]).tolist()
        raise_report(stray, repeated, needed)
        cut: dict[int, Sites] = {}

        def trim(whole: Sites, rows: int) -> Sites:
            ordinary = Sites(whole.coords[:rows], whole.shape, whole.batch_size, checked=True)
            return cut.setdefault(id(whole), ordinary)

        steps = []
        for (map, *ends, window), *sizes in zip(
            self._steps, counts[::2], counts[1::2], strict=True
        ):
            before, after = (trim(*pair) for pair in zip(ends, sizes, strict=True))
            levels_of_map = before.coords.int(), before.shape, after.coords, after.shape
            table = map._table[: sizes[1]]
            cut_map = maps.map_of(table, *levels_of_map, map.kernel_size, map.transposed)
            steps.append(Step(cut_map, before, after, window))
        result = self._moved(self.features[:rows].clone(), trim(sites, rows), tuple(steps))
        result._padding = None
        return result

    @classmethod
    def from_dense(cls, dense: Tensor) -> "SparseTensor":
        """The sites of a [B, C, *spatial_shape] tensor at which any channel is not zero."""
        dense = checks.tensor("dense", dense)
        if not 3 <= dense.ndim <= 6:
            raise ValueError(f"dense must be [B, C] and 1 to 4 more axes, got {list(dense.shape)}")
        coords = (dense != 0).any(1).nonzero()
        features = dense.movedim(1, -1)[coords.unbind(1)]
        return cls(features, coords.int(), dense.shape[2:], dense.shape[0])

    def to(self, *args: Any, **kwargs: Any) -> "SparseTensor":
        """As `Tensor.to` on the features. The coordinates follow to their device."""
        features = self.features.to(*args, **kwargs)
        if features.device == self.features.device:
            return self.with_features(features)
        coords = self.coords.to(features.device)
        moved = SparseTensor(features, coords, self.spatial_shape, self.batch_size)
        moved._padding = self._padding
        return moved

    def prune(self: Self, keep: Tensor) -> Self:
        """The rows at which the bool [N] `keep` is set, in their order.

        With a capacity the number of rows stays, and the others become padding.
        """
        sites = self._current_sites()
        keep = checks.tensor("keep", keep, (torch.bool,), "N")
        checks.same_device(coords=sites.coords, keep=keep)
        checks.same_rows("keep", keep, sites.coords.shape[0], "coords")
        if sites.padded:
            keep = keep & (sites.valid_coords()[:, 0] >= 0)
        rows = _kernels.kept_rows(keep, sites.padded)
        kept = sites.subset(rows)
        steps = tuple(step.pruned(rows, sites, kept) for step in self._steps[-1:])
        features = gather(checked_rows(self.features, sites.coords), rows, check=False)
        return self._moved(features, kept, self._steps[:-1] + steps)

    def at(self, coords: Tensor) -> Tensor:
        """[P, C]: the features at integer [P, 1 + D] sites, and zeros where there is none."""
        sites = self._current_sites()
        coords = maps.checked_coords(coords, len(sites.shape))
        checks.same_device(features=self.features, coords=coords)
        rows = lookup.find_rows(sites.valid_coords().int(), sites.shape, sites.batch_size, coords)
        return gather(checked_rows(self.features, sites.coords), rows, check=False)

    def sample(self, positions: Tensor) -> Tensor:
        """[P, C]: the features interpolated linearly along each axis, at [P, 1 + D] positions.

        A position is a batch index and a place in the units of `coords`, so a site's own
        coordinates give its features. Missing sites count as zeros.
        """
        sites = self._current_sites()
        positions = checks.tensor("positions", positions, checks.FLOATS, "P, 1 + D")
        checks.same_device(features=self.features, positions=positions)
        if positions.shape[1] != 1 + len(sites.shape):
            raise ValueError(
                f"positions must have {1 + len(sites.shape)} columns, a batch index and one for "
                f"each axis of the spatial shape, got {positions.shape[1]}"
            )
        features = checks.tensor("features", self.features, checks.FLOATS)
        links = lookup.corners(sites.valid_coords().int(), sites.shape, sites.batch_size, positions)
        return lookup.blend_rows(checked_rows(features, sites.coords), *links)

    def unbind(self: Self) -> list[Self]:
        """Each batch element as a tensor of its own, with its rows in their order."""
        sites = self._current_sites()
        batch, features = sites.valid_coords()[:, 0], checked_rows(self.features, sites.coords)
        parts: Sequence[Tensor]
        if can_compare(sites):
            batch, order = _kernels.sort_keys(batch, -1)
            bounds = torch.arange(1, max(sites.batch_size, 1), device=batch.device)
            parts = order.tensor_split(torch.searchsorted(batch, bounds).tolist())
        else:
            parts = [_kernels.kept_rows(batch == b, sites.padded) for b in range(sites.batch_size)]
        return [
            self._moved(gather(features, rows, check=False), sites.subset(rows, alone=True))
            for rows in parts[: sites.batch_size]
        ]

    def _combined(self: Self, combine: Callable[[Tensor, Any], Tensor], other: Any) -> Any:
        if isinstance(other, numbers.Real):
            return self.with_features(combine(self.features, other))
        if not isinstance(other, Tensor):
            return NotImplemented
        sites = self._current_sites()
        features = checked_rows(self.features, sites.coords)
        batch, channels = sites.batch_size, features.shape[1]
        wanted = (batch, channels)[max(2 - other.ndim, 0) :]
        if other.ndim > 2 or any(
            size != 1 and size != full for size, full in zip(other.shape, wanted, strict=True)
        ):
            raise ValueError(
                f"the other operand must be a scalar, [{channels}] for the channels or "
                f"[{batch}, {channels}] for each batch element, got {list(other.shape)}"
            )
        if other.ndim:
            checks.same_device(features=features, other=other)
        if other.ndim == 2:
            other = gather(other.expand(batch, -1), sites.valid_coords()[:, 0], check=False)
        return self._moved(combine(features, other), sites, self._steps)

    def __mul__(self: Self, other: Tensor | float) -> Self:
        """By a scalar, [C] for the channels, or [batch_size, C] for each batch element."""
        return self._combined(operator.mul, other)  # type: ignore[no-any-return]

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        """`torch.compile` asks this, and not the operators, when the other operand is a tensor."""
        if func not in (*_ADDS, *_PRODUCTS) or kwargs or len(args) != 2:
            return NotImplemented
        x, other = args if isinstance(args[0], SparseTensor) else (args[1], args[0])
        return x.__add__(other) if func in _ADDS else x.__mul__(other)

    def __rmul__(self: Self, other: Tensor | float) -> Self:
        return self * other

    def __radd__(self: Self, other: Tensor | float) -> Self:
        return self + other

    def __add__(self: Self, other: "SparseTensor | Tensor | float") -> Self:
        """On equal sites the rows keep their order; otherwise they are the sorted union.

        Anything else is added at the sites only, and has the shapes that `*` takes.
        """
        if not isinstance(other, SparseTensor):
            return self._combined(operator.add, other)  # type: ignore[no-any-return]
        a, b = addable([self, other])
        if a is b or (can_compare(a) and readback.same_integers(a.coords, b.coords)):
            result = self._moved(self.features + other.features, a, self._steps)
        elif can_compare(a):
            result = self._moved(*add_on_union([self.features, other.features], [a, b])[:2])
        else:
            # The steps stay, since the sites may be equal. An inverse layer makes sure.
            result = self._moved(*add_unseen(self.features, a, other.features, b), self._steps)
        if result._padding is not None and other._padding is not None:
            result._padding = result._padding.including(a.report, b.report, *other._padding.reports)
        return result

    def __getstate__(self) -> dict[str, Any]:
        """The public values and the steps that are left to undo, without the cache."""
        state = {
            "features": self.features,
            "coords": self.coords,
            "spatial_shape": self.spatial_shape,
            "batch_size": self.batch_size,
            "steps": [step.map for step in self._steps],
            "windows": [step.window and tuple(step.window) for step in self._steps],
        }
        return state if self._padding is None else {**state, "padding": tuple(self._padding)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        values = (state[key] for key in ("features", "coords", "spatial_shape", "batch_size"))
        SparseTensor.__init__(self, *values)
        padded = "padding" in state
        self._padding = Padding(*state["padding"]) if padded else None
        self._steps = tuple(
            Step(
                map,
                Sites(map.in_coords, map.in_shape, self.batch_size, False, padded),
                Sites(map.out_coords, map.out_shape, self.batch_size, False, padded),
                window and maps.Geometry(*window),
            )
            for map, window in zip_longest(state["steps"], state.get("windows", ()))
        )

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(features={list(self.features.shape)}, {self.features.dtype}, "
            f"spatial_shape={self.spatial_shape}, batch_size={self.batch_size})"
        )


def _stamp_of(coords: Tensor) -> tuple[Any, ...] | None:
    """What shows an edit of coordinates whose values only a wait would show."""
    if not cache.trusts_version(coords) or coords.is_inference():
        return None
    return cache.version_key(coords)


def addable(tensors: Sequence[SparseTensor]) -> list[Sites]:
    """The sites of tensors that can be added."""
    sites = [x._current_sites() for x in tensors]
    shapes = [
        (s.batch_size, checked_rows(x.features, s.coords).shape[1], *s.shape)
        for s, x in zip(sites, tensors, strict=True)
    ]
    for x, shape in zip(tensors, shapes, strict=True):
        checks.same_device(x=tensors[0].features, y=x.features)
        if shape != shapes[0]:
            raise ValueError(f"sparse tensors to add must have one dense shape, got {shapes}")
    if any(s.padded != sites[0].padded for s in sites):
        raise ValueError("sparse tensors to add must all have a capacity, or none of them")
    return sites


def checked_rows(features: Tensor, coords: Tensor) -> Tensor:
    features = checks.tensor("features", features, None, "N, C")
    if features.device != coords.device:
        checks.same_device(coords=coords, features=features)
    checks.same_rows("features", features, coords.shape[0], "coords")
    return features

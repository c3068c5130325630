"""A batch of sparse feature maps, and the cache through which layers share kernel maps."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.utils import _pytree

from voxelops import _checks, _geometry
from voxelops._geometry import Geometry
from voxelops._maps import KernelMap, build_map, checked_coords
from voxelops._scatter import scatter
from voxelops._unique import unique_coords

Self = TypeVar("Self", bound="SparseTensor")


class Sites:
    """Coordinates that no caller holds, so the maps cached on them cannot go stale."""

    def __init__(
        self, coords: Tensor, shape: tuple[int, ...], batch_size: int, checked: bool = False
    ) -> None:
        self.coords, self.shape, self.batch_size, self.checked = coords, shape, batch_size, checked
        # Links go from inputs to outputs only. Without cycles, maps are freed with their tensors.
        self._maps: dict[tuple[Any, ...], tuple[KernelMap, Sites | None]] = {}
        # For callers that tolerate duplicates: the distinct sites, and each row's place in them.
        self.merged: tuple[Sites, Tensor] | None = None

    def mapped(self, window: Geometry) -> tuple[KernelMap, "Sites"]:
        """The window's map on these sites, and the sites of its outputs."""
        key = tuple(window)
        if key not in self._maps:
            map = build_map(self.coords, self.shape, self.batch_size, window, not self.checked)
            self.checked = True
            outputs = Sites(map.out_coords, map.out_shape, self.batch_size, checked=True)
            self._maps[key] = map, None if window.kind == "submanifold" else outputs
        map, other = self._maps[key]
        return map, self if other is None else other

    def check(self) -> "Sites":
        if not self.checked:
            self.mapped(_geometry.geometry(len(self.shape), "submanifold", 1))
        return self


class Step(NamedTuple):
    """A layer's move to other sites, which an inverse layer can undo."""

    map: KernelMap
    before: Sites
    after: Sites


class SparseTensor:
    """[N, C] features at N distinct sites: int32 [N, 1 + D] rows of batch index and position."""

    __module__ = "voxelops"

    def __init__(
        self, features: Tensor, coords: Tensor, spatial_shape: Sequence[int], batch_size: int
    ) -> None:
        self.spatial_shape: Sequence[int] = _geometry.spatial_shape(spatial_shape)
        self.batch_size = _checks.integer("batch_size", batch_size)
        coords = checked_coords(coords, len(self.spatial_shape))
        self.features = _checked_rows(features, coords)
        # At least one is set: `_coords` once a caller holds it, `_sites` once a layer needed them.
        self._coords: Tensor | None = coords
        self._sites: Sites | None = None
        self._steps: tuple[Step, ...] = ()

    @property
    def coords(self) -> Tensor:
        """This tensor's own coordinates. Layers notice when they are changed in place."""
        if self._coords is None:
            assert self._sites is not None
            self._coords = self._sites.coords.clone()
        return self._coords

    @coords.setter
    def coords(self, coords: Tensor) -> None:
        self._coords = coords

    def _current_sites(self) -> Sites:
        sites, shape = self._sites, _geometry.spatial_shape(self.spatial_shape)
        if (
            sites is not None
            and (sites.shape, sites.batch_size) == (shape, self.batch_size)
            and (self._coords is None or same_coords(sites.coords, self._coords))
        ):
            return sites
        coords = checked_coords(self.coords, len(shape))
        sites = Sites(coords.clone(), shape, _checks.integer("batch_size", self.batch_size))
        if not torch.compiler.is_compiling():
            self._sites = sites
        return sites

    def _moved(self: Self, features: Tensor, sites: Sites, steps: tuple[Step, ...]) -> Self:
        result = object.__new__(type(self))
        result.features, result._coords, result._sites, result._steps = features, None, sites, steps
        result.spatial_shape, result.batch_size = sites.shape, sites.batch_size
        return result

    def with_features(self: Self, features: Tensor) -> Self:
        """Other features on the same sites, sharing this tensor's maps."""
        sites = self._current_sites()
        return self._moved(_checked_rows(features, sites.coords), sites, self._steps)

    def dense(self) -> Tensor:
        """[batch_size, C, *spatial_shape], with zeros at the other sites."""
        sites = self._current_sites().check()
        features = _checked_rows(self.features, sites.coords)
        out = features.new_zeros((sites.batch_size, features.shape[1], *sites.shape))
        out.movedim(1, -1)[sites.coords.long().unbind(1)] = features
        return out

    @classmethod
    def from_dense(cls, dense: Tensor) -> "SparseTensor":
        """The sites of a [B, C, *spatial_shape] tensor at which any channel is not zero."""
        dense = _checks.tensor("dense", dense)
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
        return SparseTensor(features, coords, self.spatial_shape, self.batch_size)

    def __add__(self: Self, other: "SparseTensor") -> Self:
        """On equal sites the rows keep their order; otherwise they are the sorted union."""
        if not isinstance(other, SparseTensor):
            return NotImplemented
        a, b = _addable([self, other])
        if a is b or same_coords(a.coords, b.coords):
            return self._moved(self.features + other.features, a, self._steps)
        features, sites, _ = add_on_union([self, other])
        return self._moved(features, sites, ())

    def __getstate__(self) -> dict[str, Any]:
        """The public values and the steps that are left to undo, without the cache."""
        return {
            "features": self.features,
            "coords": self.coords,
            "spatial_shape": self.spatial_shape,
            "batch_size": self.batch_size,
            "steps": [step.map for step in self._steps],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        values = (state[key] for key in ("features", "coords", "spatial_shape", "batch_size"))
        SparseTensor.__init__(self, *values)
        self._steps = tuple(
            Step(
                map,
                Sites(map.in_coords, map.in_shape, self.batch_size),
                Sites(map.out_coords, map.out_shape, self.batch_size),
            )
            for map in state["steps"]
        )

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(features={list(self.features.shape)}, {self.features.dtype}, "
            f"spatial_shape={self.spatial_shape}, batch_size={self.batch_size})"
        )


def _addable(tensors: Sequence[SparseTensor]) -> list[Sites]:
    sites = [x._current_sites() for x in tensors]
    shapes = [
        (s.batch_size, _checked_rows(x.features, s.coords).shape[1], *s.shape)
        for s, x in zip(sites, tensors, strict=True)
    ]
    for x, shape in zip(tensors, shapes, strict=True):
        _checks.same_device(x=tensors[0].features, y=x.features)
        if shape != shapes[0]:
            raise ValueError(f"sparse tensors to add must have one dense shape, got {shapes}")
    return sites


def add_on_union(tensors: Sequence[SparseTensor]) -> tuple[Tensor, Sites, Tensor]:
    """The sums, the sorted union of the sites, and the place in it of each operand's rows."""
    sites = _addable(tensors)
    coords, rows, _ = unique_coords(torch.cat([s.check().coords for s in sites]).int())
    sums = scatter(torch.cat([x.features for x in tensors]), rows, coords.shape[0])
    return sums, Sites(coords, sites[0].shape, sites[0].batch_size, checked=True), rows


def same_coords(a: Tensor, b: Tensor) -> bool:
    """By value, which sees edits through NumPy too. A compiled graph cannot look, and says no."""
    return not torch.compiler.is_compiling() and a.device == b.device and torch.equal(a, b)


def _checked_rows(features: Tensor, coords: Tensor) -> Tensor:
    features = _checks.tensor("features", features, None, "N, C")
    _checks.same_device(coords=coords, features=features)
    _checks.same_rows("features", features, coords.shape[0], "coords")
    return features


_pytree.register_pytree_node(
    SparseTensor,
    lambda x: ([x.features, x.coords], [list(x.spatial_shape), x.batch_size]),
    lambda tensors, sizes: _unflatten(*tensors, *sizes),
    serialized_type_name="voxelops.SparseTensor",
    flatten_with_keys_fn=lambda x: (
        [(_pytree.GetAttrKey(name), getattr(x, name)) for name in ("features", "coords")],
        [list(x.spatial_shape), x.batch_size],
    ),
)


def _unflatten(features: Any, coords: Any, shape: Sequence[int], batch_size: int) -> SparseTensor:
    """Unchecked, because torch also builds trees whose leaves are not tensors."""
    x = object.__new__(SparseTensor)
    x.features, x._coords, x._sites, x._steps = features, coords, None, ()
    x.spatial_shape, x.batch_size = tuple(shape), batch_size
    return x

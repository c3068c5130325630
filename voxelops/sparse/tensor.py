"""A batch of sparse feature maps."""

import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._ops import maps
from voxelops._ops.lookup import blend_rows
from voxelops._ops.scatter import gather
from voxelops._runtime import cache, checks, readback
from voxelops.sparse import arithmetic, grids
from voxelops.sparse.coordinates import EDITED, Coordinates, Lineage, Parent, restored, version_key
from voxelops.sparse.features import SparseFeatures, checked_rows
from voxelops.sparse.functions import torch_function
from voxelops.sparse.points import voxelized
from voxelops.sparse.reading import densified, within
from voxelops.sparse.status import Status, initial_status, nan_after_fault

Self = TypeVar("Self", bound="SparseTensor")


@dataclass(init=False, repr=False, eq=False)
class _Fields:
    """DDP and FSDP look for a model's inputs and outputs in dataclasses, and copy those."""

    features: Tensor
    coords: Tensor
    spatial_shape: Sequence[int] | None
    batch_size: int
    sites: Coordinates


class SparseTensor(_Fields, SparseFeatures):
    """[N, C] features at N distinct sites.

    Args:
        features: [N, C].
        coords: Integer [N, 1 + D] rows of batch index and position, slowest axis first.
        spatial_shape: The grid's extents, on which each layer is the twin of torch's dense one.
            Without it the grid has no bounds, and coordinates may be negative.
        batch_size: By default one more than the highest batch index, which costs a sync.
        capacity: For inference without syncs. Rows of -1 after the others are then padding, and a
            layer that makes new sites gives exactly this many rows. A sequence gives one capacity
            for each such layer in turn.
        stride: For a tensor that belongs to a coarser level.
        sites: Another tensor's `sites`, to take over its stride, capacity and strided layers.
    """

    # `_coords` is set once a caller holds it, and `_sites` are Coordinates once needed.
    _coords: Tensor | None
    _sites: Coordinates | Lineage
    # On CUDA, what `_coords` was when `_sites` last matched it.
    _version: tuple[Any, ...] | None = None

    def __init__(
        self,
        features: Tensor,
        coords: Tensor,
        spatial_shape: Sequence[int] | None = None,
        batch_size: int | None = None,
        *,
        capacity: int | Sequence[int] | None = None,
        stride: int | Sequence[int] = 1,
        sites: Coordinates | None = None,
    ) -> None:
        shape = None if spatial_shape is None else maps.checked_shape(spatial_shape)
        coords = maps.checked_coords(coords, None if shape is None else len(shape))
        if batch_size is not None:
            batch_size = checks.integer("batch_size", batch_size)
        elif capacity is None:
            batch_size = torch.sym_max(grids.batch_size_of(coords[:, 0]), 1)
        else:
            raise ValueError("batch_size must be given with a capacity, got None")
        if sites is None:
            frame = grids.Frame(checks.integers("stride", stride, coords.shape[1] - 1, 1))
            self._start(shape, batch_size, Lineage(frame, initial_status(capacity, coords)))
        elif isinstance(sites, Coordinates):
            self._start(shape, batch_size, sites)
        else:
            raise TypeError(f"sites must be a tensor's sites, got {type(sites).__name__}")
        self._features, self._coords = checked_rows(features, coords), coords

    def _start(self, shape: Any, batch_size: int, sites: Coordinates | Lineage) -> None:
        self.spatial_shape, self.batch_size = shape, batch_size
        self._sites, self._coords, self._version = sites, None, None

    def _at(self: Self, features: Tensor, sites: Coordinates) -> Self:
        """What a layer makes of this tensor."""
        result = object.__new__(type(self))
        result._features, result._coords, result._sites = features, None, sites
        result.spatial_shape, result.batch_size = sites.bounds, sites.batch_size
        return result

    def _anew(self: Self, features: Tensor, sites: Coordinates) -> Self:
        """An input like this one, which knows nothing of the layers that this one has seen."""
        return self._at(features, sites)

    @classmethod
    def from_points(
        cls,
        points: Any,
        voxel_size: float | Sequence[float],
        features: Any = None,
        *,
        offsets: Tensor | None = None,
    ) -> tuple["SparseTensor", Tensor]:
        """A network's input from point clouds, and each point's row in it as int64 [N].

        A point's cell is `floor(p / voxel_size)` in float64, so all clouds share one lattice, which
        has no bounds. Only a point that is not finite has no cell, and gets -1.

        Args:
            points: [N, 3 or more] with x, y and z first, or a list of such clouds.
            voxel_size: One size, or one for each of 1 to 4 axes in x, y, z order.
            features: [N, C], or a list like `points`. Each site gets the mean of its points'
                features, and by default of the points themselves.
            offsets: [B + 1], which cuts one tensor of points into B clouds.
        """
        means, sites, point_voxel = voxelized(points, voxel_size, features, offsets)
        x = object.__new__(SparseTensor)
        x._start(None, sites.batch_size, sites)
        x._features = means
        return x, point_voxel

    @classmethod
    def from_dense(cls, dense: Tensor) -> "SparseTensor":
        """The sites of a [B, C, *spatial_shape] tensor at which any channel is not zero."""
        dense = checks.tensor("dense", dense)
        if not 3 <= dense.ndim <= 6:
            raise ValueError(f"dense must be [B, C] and 1 to 4 more axes, got {list(dense.shape)}")
        coords = (dense != 0).any(1).nonzero()
        features = dense.movedim(1, -1)[coords.unbind(1)]
        return cls(features, coords.int(), dense.shape[2:], dense.shape[0])

    @property
    def coords(self) -> Tensor:
        """This tensor's own coordinates. Layers notice when they are changed in place."""
        if self._coords is None and isinstance(sites := self._sites, Coordinates):
            self._coords = cache.cacheable_copy(sites.rows())
            if sites.is_readable:
                self._version = version_key(self._coords)
                if sites.checked and sites.origin is None:
                    maps.mark_validated(self._coords, sites.shape, sites.batch_size)
        return self._coords  # type: ignore[return-value]

    @coords.setter
    def coords(self, coords: Tensor) -> None:
        self._coords, self._version = coords, None

    @property
    def sites(self) -> Coordinates:  # type: ignore[override]
        """The coordinates as layers see them, with their maps and the way back up."""
        known, shape = self._sites, self.spatial_shape
        if shape is not None and type(shape) is not tuple:
            shape = tuple(shape) if type(shape) is list else maps.checked_shape(shape)
        if type(known) is Coordinates:
            if shape != known.bounds or self.batch_size != known.batch_size:
                return self._new_sites(Lineage(known.frame, known.status))
            if self._coords is None or self._holds(known):
                return known
        return self._new_sites(known)

    def _new_sites(self, known: Coordinates | Lineage) -> Coordinates:
        shape = None if self.spatial_shape is None else maps.checked_shape(self.spatial_shape)
        coords = maps.checked_coords(self.coords, None if shape is None else len(shape))
        frame, status, parent = known.frame, known.status, known.parent
        if len(frame.stride) != coords.shape[1] - 1:
            frame, parent = grids.Frame((1,) * (coords.shape[1] - 1)), None
        batch_size = checks.integer("batch_size", self.batch_size)
        if parent is not None:
            parent = Parent(parent.sites.to(coords.device), parent.window)
        sites = Coordinates.of(coords, shape, batch_size, Lineage(frame, status, parent))
        if sites.is_readable:
            self._sites, self._version = sites, version_key(coords)
        return sites

    def _holds(self, sites: Coordinates) -> bool:
        """Whether the caller's `coords` are still these."""
        held = self._coords
        if not sites.is_readable or not isinstance(held, Tensor):
            return False
        if self._version is not None and self._version == version_key(held):
            checks.holds(sites.rows() == held, EDITED)
            return True
        # By value, which sees edits through NumPy too.
        return readback.same_integers(sites.rows(), held)

    def _parts(self) -> tuple[Tensor, Coordinates]:
        sites = self.sites
        return checked_rows(self._features, sites.cells), sites

    @property
    def stride(self) -> tuple[int, ...]:
        """For each axis, the product of the strides so far. Transposed layers divide it."""
        return self._sites.frame.stride

    @property
    def status(self) -> Status | None:
        return self._sites.status

    def _status_now(self) -> Any:
        return self.status and self.sites.status

    @property
    def _reports(self) -> list[Tensor]:
        return [] if self.status is None else list(self.status.reports)

    def batch_indices(self) -> Tensor:
        return self.sites.batch()

    def lines_up(self, map: maps.KernelMap, whole: bool) -> bool:
        return self.sites.cells is map.out_coords if whole else super().lines_up(map, whole)

    def joined(self: Self, other: "SparseTensor") -> Self:
        if self.status is None and other.status is None:
            return self
        return self._at(self._features, self.sites.joined(other.sites))

    def with_features(self: Self, features: Tensor) -> Self:
        """Other features on the same sites, sharing this tensor's maps."""
        sites = self.sites
        return self._at(checked_rows(features, sites.cells), sites)

    def centers(self) -> Tensor:
        """[N, D]: the sites' positions in x, y, z order, for a tensor that comes from points.

        That is the middle of a voxel, and after a strided layer the middle of its window.
        """
        sites = self.sites
        return sites.frame.positions(sites.rows())

    def dense(
        self, spatial_shape: Sequence[int] | None = None, origin: int | Sequence[int] = 0
    ) -> Tensor:
        """[batch_size, C, *spatial_shape], with zeros at the other sites.

        A tensor without bounds needs a `spatial_shape`, which must hold all its sites from
        `origin` on. With a capacity, the result is NaN after an overflow or a bad coordinate.
        """
        features, sites = self._parts()
        if spatial_shape is None and sites.origin is not None:
            raise ValueError(
                "a tensor without a spatial_shape has no bounds; call dense(spatial_shape, origin)"
            )
        if spatial_shape is not None or origin != 0:
            sites = within(sites, sites.shape if spatial_shape is None else spatial_shape, origin)
        return densified(features, sites)

    def _changed(
        self: Self, features: Tensor, change: Callable[[Coordinates], Coordinates]
    ) -> Self:
        """With a change that all the sites which this tensor knows must undergo."""
        return self._at(features, change(self.sites))

    def trimmed(self: Self) -> Self:
        """The ordinary tensor, after one sync. Raises for an overflow and for bad coordinates."""
        if self.status is None:
            return self
        result = self._changed(self._features, Coordinates.trimmed)
        result._features = self._features[: result.sites.cells.shape[0]].clone()
        return result

    def to(self: Self, *args: Any, **kwargs: Any) -> Self:
        """As `Tensor.to` on the features. The sites of every level follow to their device."""
        features, early = self._features.to(*args, **kwargs), kwargs.get("non_blocking", False)
        if features.device == self.device:
            return self.with_features(features)
        return self._changed(features, lambda sites: sites.to(features.device, early))

    def cuda(self: Self, device: Any = None, non_blocking: bool = False) -> Self:
        """As `Tensor.cuda`."""
        features = self._features.cuda(device, non_blocking)
        return self._changed(features, lambda sites: sites.to(features.device, non_blocking))

    def cpu(self: Self) -> Self:
        """As `Tensor.cpu`."""
        return self.to("cpu")

    def pin_memory(self: Self) -> Self:
        """In page-locked memory, as `DataLoader(pin_memory=True)` asks."""
        features, sites = self._parts()
        return self._at(features.pin_memory(), sites.replace(cells=sites.cells.pin_memory()))

    def detach(self: Self) -> Self:
        """Without a gradient."""
        return self.with_features(self._features.detach())

    def prune(self: Self, keep: Tensor) -> Self:
        """The rows at which the bool [N] `keep` is set, in their order.

        With a capacity the number of rows stays, and the others become padding.
        """
        features, sites = self._parts()
        keep = checks.tensor("keep", keep, (torch.bool,), "N")
        checks.same_device(coords=sites.cells, keep=keep)
        checks.same_rows("keep", keep, sites.cells.shape[0], "coords")
        rows = sites.kept_rows(keep)
        kept = sites.subset(rows)
        return self._at(gather(features, rows, check=False), kept)

    def collapse(self: Self, axis: int, reduce: str = "sum") -> Self:
        """Without one spatial axis, such as 0, the height, for a bird's-eye view.

        The sites along it become one, in order of first appearance, with the "sum", "mean", "max"
        or "min" of their features.
        """
        features, sites = self._parts()
        if (ndim := len(sites.shape)) == 1:
            raise ValueError("collapse needs at least 2 spatial axes, got 1")
        axis = checks.integer("axis", axis, -ndim, ndim - 1) % ndim
        checks.choice("reduce", reduce, ("sum", "mean", "max", "min"))
        cells = sites.valid_cells()
        flat = sites.replace(
            cells=torch.cat([cells[:, : axis + 1], cells[:, axis + 2 :]], 1),
            shape=sites.shape[:axis] + sites.shape[axis + 1 :],
            origin=sites.origin and sites.origin[:axis] + sites.origin[axis + 1 :],
            frame=sites.frame.without(axis),
            parent=None,
            checked=False,
        )
        distinct = flat.distinct()
        return self._at(flat.merged_rows(features, reduce), distinct)

    def at(self, coords: Tensor) -> Tensor:
        """[P, C]: the features at integer [P, 1 + D] sites, and zeros where there is none."""
        features, sites = self._parts()
        coords = maps.checked_coords(coords, len(sites.shape))
        checks.same_device(features=features, coords=coords)
        return nan_after_fault(gather(features, sites.find(coords), check=False), sites.status)

    def sample(self, positions: Tensor) -> Tensor:
        """[P, C]: the features interpolated linearly along each axis, at [P, 1 + D] positions.

        A position is a batch index and a place in the units of `coords`, so a site's own
        coordinates give its features. Missing sites count as zeros.
        """
        features, sites = self._parts()
        positions = maps.checked_coords(positions, len(sites.shape), "positions", checks.FLOATS)
        checks.same_device(features=features, positions=positions)
        features = checks.tensor("features", features, checks.FLOATS)
        return nan_after_fault(blend_rows(features, *sites.corners(positions)), sites.status)

    def unbind(self: Self) -> list[Self]:
        """Each batch element as a tensor of its own, with its rows in their order."""
        features, sites = self._parts()
        batch, count = sites.batch(), sites.batch_size
        parts: Sequence[Tensor]
        if sites.is_readable:
            batch, order = _kernels.sort_keys(batch, -1)
            bounds = torch.arange(1, max(count, 1), device=batch.device)
            parts = order.tensor_split(torch.searchsorted(batch, bounds).tolist())
        else:
            parts = [sites.kept_rows(batch == b) for b in range(count)]
        tensors = []
        for rows in parts[:count]:
            alone = sites.subset(rows).replace(batch_size=1, parent=None)
            alone.cells[:, 0].clamp_(max=0)
            tensors.append(self._at(gather(features, rows, check=False), alone))
        return tensors

    def _combined(self: Self, combine: Callable[[Tensor, Any], Tensor], other: Any) -> Self:
        if not isinstance(other, (numbers.Real, Tensor)):
            return NotImplemented  # type: ignore[no-any-return]
        features, sites = self._parts()
        return self._at(combine(features, arithmetic.for_each_row(other, features, sites)), sites)

    def __add__(self: Self, other: "SparseTensor | Tensor | float") -> Self:
        """On equal sites the rows keep their order; otherwise they are the sorted union.

        A scalar, [C] for the channels or [batch_size, C] is added at the sites only.
        """
        if isinstance(other, SparseTensor):
            return self._at(*arithmetic.add(*self._parts(), *other._parts()))
        return self._combined(operator.add, other)

    def __mul__(self: Self, other: "SparseTensor | Tensor | float") -> Self:
        """With the operands of `+`. Of two sparse tensors, the sites that both have stay."""
        if isinstance(other, SparseTensor):
            return self._at(*arithmetic.multiply(*self._parts(), *other._parts()))
        return self._combined(operator.mul, other)

    # These name the methods, since `torch.compile` sends an operator to `__torch_function__`.
    def __sub__(self: Self, other: "SparseTensor | Tensor | float") -> Self:
        return self.__add__(-other)

    def __truediv__(self: Self, other: Tensor | float) -> Self:
        return self._combined(operator.truediv, other)

    def __neg__(self: Self) -> Self:
        return self.with_features(-self._features)

    def __radd__(self: Self, other: Tensor | float) -> Self:
        return self.__add__(other)

    def __rsub__(self: Self, other: Tensor | float) -> Self:
        return (-self).__add__(other)

    def __rmul__(self: Self, other: Tensor | float) -> Self:
        return self.__mul__(other)

    def __rtruediv__(self: Self, other: Tensor | float) -> Self:
        return self._combined(lambda features, value: value / features, other)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return torch_function(func, args, kwargs or {})

    def dim(self) -> int:
        """That of the features, which torch's norms ask for."""
        return 2

    def is_contiguous(self, **_: Any) -> bool:
        """`SyncBatchNorm` asks this across processes, in a function that takes only tensors."""
        raise TypeError(
            "this layer does not take a sparse tensor. Put it into a SparseSequential, or call "
            "x.with_features(layer(x.features))"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, with the sites of every level and without their maps."""
        return {"features": self._features, "sites": self.sites.__getstate__()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "sites" not in state:
            from voxelops._legacy import tensor_state

            state = tensor_state(state)
        sites = restored(state["sites"])
        self._start(sites.bounds, sites.batch_size, sites)
        self._features = state["features"]

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(features={list(self._features.shape)}, {self.dtype}, "
            f"spatial_shape={self.spatial_shape}, batch_size={self.batch_size})"
        )

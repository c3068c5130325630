"""Kernel maps: which input row each kernel offset brings to each output row."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from voxelops import _checks, _geometry, _tables
from voxelops._geometry import Geometry, Sizes


class KernelMap:
    """The links between N input sites and M output sites, for the K offsets of one kernel.

    `kernel_map` makes these. A hand-made one takes `neighbors` as [K, M], with input rows or -1,
    and no input twice under one offset. `transposed` selects torch's transposed weight layout.
    """

    __module__ = "voxelops"

    def __init__(
        self,
        neighbors: Tensor,
        in_coords: Tensor,
        in_shape: Sequence[int],
        out_coords: Tensor,
        out_shape: Sequence[int],
        kernel_size: Sizes,
        transposed: bool = False,
    ) -> None:
        neighbors = _checks.tensor("neighbors", neighbors, (torch.int32,), "K, M")
        in_shape, out_shape = map(_geometry.spatial_shape, (in_shape, out_shape))
        in_coords = checked_coords(in_coords, len(in_shape), "in_coords")
        out_coords = checked_coords(out_coords, len(out_shape), "out_coords")
        _checks.same_device(neighbors=neighbors, in_coords=in_coords, out_coords=out_coords)
        kernel = _geometry.geometry(len(in_shape), "regular", kernel_size).kernel_size
        expected = [math.prod(kernel), out_coords.shape[0]]
        if list(neighbors.shape) != expected:
            raise ValueError(f"neighbors must have shape {expected}, got {list(neighbors.shape)}")
        table = neighbors.t().clone(memory_format=torch.contiguous_format)
        self._set(table, in_coords, in_shape, out_coords, out_shape, kernel, bool(transposed))
        self._verify()

    def _set(
        self,
        table: Tensor,
        in_coords: Tensor,
        in_shape: tuple[int, ...],
        out_coords: Tensor,
        out_shape: tuple[int, ...],
        kernel_size: tuple[int, ...],
        transposed: bool,
        mirrored: bool = False,
    ) -> "KernelMap":
        self._table = table
        self.in_coords, self.in_shape = in_coords, in_shape
        self.out_coords, self.out_shape = out_coords, out_shape
        self.kernel_size = kernel_size
        self.transposed = transposed
        # Submanifold: the reverse table is this one with its offsets in the opposite order.
        self._mirrored = mirrored
        self._inputs = in_coords.shape[0]
        self._plan: Tensor | None = None
        self._version = _version_of(table)
        return self

    def _planned(self) -> Tensor:
        if self._plan is None:
            self._plan = _tables.make_plan(self._table, self._inputs)
        return self._plan

    def _refresh(self) -> None:
        """After an edit of `neighbors` in place, the map counts as hand-made."""
        version = _version_of(self._table)
        if version is not None and version != self._version:
            self._verify()
            self._version, self._plan, self._mirrored = version, None, False

    def _verify(self) -> None:
        inputs = self._inputs
        stray = self._table[(self._table < -1) | (self._table >= inputs)]
        if len(stray):
            raise IndexError(f"neighbors must hold -1 or rows below {inputs}, got {int(stray[0])}")
        reverse = _tables.reverse_table(self._table, inputs)
        if (reverse >= 0).sum() != (self._table >= 0).sum():
            raise ValueError("neighbors must not hold one input row twice under one offset")

    @property
    def neighbors(self) -> Tensor:
        """int32 [K, M]: the input row that offset k brings to output row m, or -1."""
        return self._table.t()

    @property
    def reverse(self) -> Tensor:
        """int32 [K, N]: the output row to which offset k takes input row n, or -1."""
        self._refresh()
        if self._mirrored:
            return self._table.flip(1).t()
        return _tables.reverse_table(self._table, self._inputs).t()

    def pairs(self) -> tuple[Tensor, Tensor]:
        """int32 [2, K, N] input and output rows, by input and padded with -1, and [K] counts."""
        reverse = self.reverse
        unused, inputs = torch.sort(reverse < 0, dim=1, stable=True)
        pairs = torch.stack([inputs.int().masked_fill(unused, -1), reverse.gather(1, inputs)])
        return pairs, (~unused).sum(1, dtype=torch.int32)

    def masks(self) -> Tensor:
        """int32 [M, ceil(K / 32)]: bit k % 32 of word k // 32 is set where offset k is live."""
        live = torch.nn.functional.pad(self._table >= 0, (0, -self._table.shape[1] % 32))
        bits = torch.arange(32, dtype=torch.int32, device=live.device)
        return (torch.unflatten(live, 1, (-1, 32)).int() << bits).sum(2, dtype=torch.int32)

    def inverse(self) -> "KernelMap":
        """The map that leads back to the input's sites, in their order."""
        return object.__new__(KernelMap)._set(
            *(self.reverse.t(), self.out_coords, self.out_shape, self.in_coords, self.in_shape),
            *(self.kernel_size, not self.transposed, self._mirrored),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        sites = self.in_coords, self.in_shape, self.out_coords, self.out_shape
        return KernelMap, (self.neighbors, *sites, self.kernel_size, self.transposed)

    def __repr__(self) -> str:
        return (
            f"KernelMap(kernel_size={self.kernel_size}, {self.in_coords.shape[0]} sites on "
            f"{self.in_shape} to {self.out_coords.shape[0]} on {self.out_shape})"
        )


def _version_of(table: Tensor) -> int | None:
    return None if torch.compiler.is_compiling() or table.is_inference() else table._version


def kernel_map(
    coords: Tensor,
    spatial_shape: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    kind: str = "regular",
    output_padding: Sizes = 0,
    batch_size: int | None = None,
    check: bool = True,
) -> KernelMap:
    """The map of a "regular", "submanifold" or "transposed" convolution on [N, 1 + D] sites.

    Submanifold outputs are the inputs, in their order; other outputs are sorted. Duplicate and
    out-of-range coordinates raise. With `check=False` they do not: rows out of range have no
    links, and of duplicates only the last has any.
    """
    shape = _geometry.spatial_shape(spatial_shape)
    window = _geometry.geometry(
        len(shape), kind, kernel_size, stride, padding, dilation, output_padding
    )
    coords = checked_coords(coords, len(shape))
    if batch_size is not None:
        batch_size = _checks.integer("batch_size", batch_size)
    if kind != "submanifold":
        coords = coords.clone()  # `inverse()` leads back to the sites as they are now
    return build_map(coords, shape, batch_size, window, bool(check))


def build_map(
    coords: Tensor, shape: tuple[int, ...], batch_size: int | None, window: Geometry, check: bool
) -> KernelMap:
    """`kernel_map` on checked arguments. The map keeps `coords` itself."""
    kind, kernel, dilation = window.kind, window.kernel_size, window.dilation
    out_shape = window.out_shape(shape)
    mirrored, transposed = kind == "submanifold", kind == "transposed"
    sites = coords.int()
    if mirrored:
        table = _tables.submanifold_table(coords, shape, batch_size, kernel, dilation, check)
        out_coords = sites
    else:
        table, out_coords = _tables.strided_table(
            coords, shape, out_shape, batch_size, *window[1:5], transposed, check
        )
    return object.__new__(KernelMap)._set(
        table, sites, shape, out_coords, out_shape, kernel, transposed, mirrored
    )


def identity_map(coords: Tensor, shape: tuple[int, ...]) -> KernelMap:
    """The map of a kernel of size 1 on any rows, duplicates included."""
    table = torch.arange(coords.shape[0], dtype=torch.int32, device=coords.device)[:, None]
    sites = coords, shape
    return object.__new__(KernelMap)._set(table, *sites, *sites, (1,) * len(shape), False, True)


def checked_coords(coords: Tensor, ndim: int, name: str = "coords") -> Tensor:
    coords = _checks.tensor(name, coords, _checks.INTEGERS, "N, 1 + D")
    _checks.rows(name, coords.shape[0])
    if coords.shape[1] != 1 + ndim:
        raise ValueError(
            f"{name} must have {1 + ndim} columns, a batch index and one for each axis of the "
            f"spatial shape, got {coords.shape[1]}"
        )
    return coords


def checked_features(features: Tensor, map: KernelMap) -> Tensor:
    if not isinstance(map, KernelMap):
        raise TypeError(f"map must be a KernelMap, got {type(map).__name__}")
    map._refresh()
    features = _checks.tensor("features", features, _checks.FLOATS, "N, C")
    _checks.same_device(map=map._table, features=features)
    _checks.same_rows("features", features, map._inputs, "the map's input")
    return features

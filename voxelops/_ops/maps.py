"""Kernel maps: which input row each kernel offset brings to each output row."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops import _kernels
from voxelops._runtime import cache, checks, torch_private

Sizes = int | Sequence[int]
MAX_KERNEL_VOLUME = 2**15


class Geometry(NamedTuple):
    """Each size has one entry for each axis. Equal geometries give equal maps on the same sites.

    A regular window's `output_padding` is how far it may overhang the far edge, for `ceil_mode`.
    """

    kind: str
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    output_padding: tuple[int, ...]

    def out_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """By torch's formulas for convolution and transposed convolution."""
        if self.kind == "submanifold":
            return tuple(shape)
        sizes = []
        for n, kernel, stride, padding, dilation, extra in zip(shape, *self[1:], strict=True):
            span = dilation * (kernel - 1) + 1
            if self.kind == "transposed":
                sizes.append((n - 1) * stride - 2 * padding + span + extra)
            else:
                whole = (n + 2 * padding - span) // stride + 1
                # As in torch's pooling, an overhanging window starts before the far padding.
                overhangs = extra and (n + 2 * padding - span) % stride
                sizes.append(whole + 1 if overhangs and whole * stride < n + padding else whole)
        if min(sizes) < 1 or max(sizes) > checks.MAX_EXTENT:
            raise ValueError(
                f"the output shape must be from 1 to {checks.MAX_EXTENT} on each axis, got "
                f"{tuple(sizes)} from spatial_shape {tuple(shape)}, kernel_size "
                f"{self.kernel_size}, stride {self.stride} and padding {self.padding}"
            )
        return tuple(sizes)

    def spans(self) -> list[int]:
        """How many cells the kernel reaches over."""
        return [d * (k - 1) + 1 for k, d in zip(self.kernel_size, self.dilation, strict=True)]

    def centered(self) -> "Geometry":
        """A submanifold window as a regular one."""
        return Geometry("regular", *self[1:3], tuple(n // 2 for n in self.spans()), *self[4:])

    def opposite(self) -> "Geometry":
        """The window whose links are the same, and lead the other way."""
        kind = "transposed" if self.kind == "regular" else "regular"
        return Geometry(kind, *self[1:5], (0,) * len(self.stride))

    def ceiled(self, ceil_mode: bool = True) -> "Geometry":
        if not ceil_mode or self.kind != "regular":
            return self
        return Geometry(*self[:5], tuple(stride - 1 for stride in self.stride))


def geometry(
    ndim: int,
    kind: str,
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    output_padding: Sizes = 0,
) -> Geometry:
    checks.choice("kind", kind, ("regular", "submanifold", "transposed"))
    kernel = checks.integers("kernel_size", kernel_size, ndim, 1)
    strides = checks.integers("stride", stride, ndim, 1)
    pads = checks.integers("padding", padding, ndim)
    dilations = checks.integers("dilation", dilation, ndim, 1)
    extra = checks.integers("output_padding", output_padding, ndim)
    if math.prod(kernel) > MAX_KERNEL_VOLUME:
        raise ValueError(f"kernel_size may hold at most {MAX_KERNEL_VOLUME} offsets, got {kernel}")
    if kind != "transposed" and any(extra):
        raise ValueError(f"output_padding must be 0 for a {kind} map, got {extra}")
    if any(e >= max(s, d) for e, s, d in zip(extra, strides, dilations, strict=True)):
        raise ValueError(f"output_padding must be below the stride or the dilation, got {extra}")
    if kind == "submanifold":
        if any(size % 2 == 0 for size in kernel):
            raise ValueError(f"kernel_size must be odd for a submanifold map, got {kernel}")
        if max(strides) > 1:
            raise ValueError(f"stride must be 1 for a submanifold map, got {strides}")
        pads = (0,) * ndim
    return Geometry(kind, kernel, strides, pads, dilations, extra)


def checked_shape(value: Sequence[int]) -> tuple[int, ...]:
    shape = checks.integers("spatial_shape", value, None, 1)
    if not 1 <= len(shape) <= 4:
        raise ValueError(f"spatial_shape must have 1 to 4 entries, got {shape}")
    return shape


class KernelMap:
    """The links between N input sites and M output sites, for the K offsets of one kernel.

    `kernel_map` makes these. One that is made by hand is checked.

    Args:
        neighbors: [K, M] input rows or -1, with no input twice under one offset.
        in_coords: [N, 1 + D].
        in_shape: The D extents of the input's grid.
        out_coords: [M, 1 + D].
        out_shape: Those of the output's.
        kernel_size: One size or D of them, for K offsets in all.
        transposed: Selects torch's transposed weight layout.
    """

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
        neighbors = checks.tensor("neighbors", neighbors, (torch.int32,), "K, M")
        in_shape, out_shape = map(checked_shape, (in_shape, out_shape))
        in_coords = checked_coords(in_coords, len(in_shape), "in_coords")
        out_coords = checked_coords(out_coords, len(out_shape), "out_coords")
        checks.same_device(neighbors=neighbors, in_coords=in_coords, out_coords=out_coords)
        kernel = geometry(len(in_shape), "regular", kernel_size).kernel_size
        checks.shaped("neighbors", neighbors, (math.prod(kernel), out_coords.shape[0]))
        table = _verified(neighbors.t(), in_coords.shape[0])
        sites = in_coords.clone(), in_shape, out_coords.clone(), out_shape
        self._set(table, *sites, kernel, bool(transposed))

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
        # Once a caller has had the table: its version then.
        self._version: int | None = None
        return self

    def _refresh(self) -> None:
        """After an edit of `neighbors` in place, the map counts as hand-made."""
        if self._version is None:
            return
        if torch.compiler.is_compiling():  # a graph cannot see edits
            self._mirrored = False
        elif torch_private.version(self._table) != self._version:
            _verified(self._table, self._inputs)
            self._version, self._mirrored = torch_private.version(self._table), False

    @property
    def neighbors(self) -> Tensor:
        """int32 [K, M]: the input row that offset k brings to output row m, or -1."""
        if self._version is None:
            self._version = (
                -1 if torch.compiler.is_compiling() else torch_private.version(self._table)
            )
        return self._table.t()

    @property
    def reverse(self) -> Tensor:
        """int32 [K, N]: the output row to which offset k takes input row n, or -1."""
        self._refresh()
        return _kernels.reverse_table(self._table, self._inputs).t()

    def pairs(self) -> tuple[Tensor, Tensor]:
        """int32 [2, K, N] input and output rows, by input and padded with -1, and [K] counts."""
        reverse = self.reverse
        # As bytes, since some versions of torch cannot sort bools on CUDA.
        inputs = torch.argsort((reverse < 0).byte(), dim=1, stable=True)
        outputs = reverse.gather(1, inputs)
        unused = outputs < 0
        pairs = torch.stack([inputs.int().masked_fill(unused, -1), outputs])
        return pairs, (~unused).sum(1, dtype=torch.int32)

    def masks(self) -> Tensor:
        """int32 [M, ceil(K / 32)]: bit k % 32 of word k // 32 is set where offset k is live."""
        live = torch.nn.functional.pad(self._table >= 0, (0, -self._table.shape[1] % 32))
        bits = torch.arange(32, dtype=torch.int32, device=live.device)
        return (torch.unflatten(live, 1, (-1, 32)).int() << bits).sum(2, dtype=torch.int32)

    def inverse(self) -> "KernelMap":
        """The map that leads back to the input's sites, in their order."""
        self._refresh()
        table = _kernels.reverse_table(self._table, self._inputs)
        sites = self.out_coords.clone(), self.out_shape, self.in_coords.clone(), self.in_shape
        return map_of(table, *sites, self.kernel_size, not self.transposed, self._mirrored)

    def __reduce__(self) -> tuple[Any, ...]:
        sites = self.in_coords, self.in_shape, self.out_coords, self.out_shape
        return KernelMap, (self._table.t(), *sites, self.kernel_size, self.transposed)

    def __repr__(self) -> str:
        return (
            f"KernelMap(kernel_size={self.kernel_size}, {self.in_coords.shape[0]} sites on "
            f"{self.in_shape} to {self.out_coords.shape[0]} on {self.out_shape})"
        )


def _verified(table: Tensor, inputs: int) -> Tensor:
    """A copy of a caller's [M, K] table, if it is valid."""
    stray = table[(table < -1) | (table >= inputs)]
    if len(stray):
        raise IndexError(f"neighbors must hold -1 or rows below {inputs}, got {int(stray[0])}")
    copy = _kernels.reverse_table(_kernels.reverse_table(table, inputs), table.shape[0])
    if not torch.equal(copy, table):
        raise ValueError("neighbors must not hold one input row twice under one offset")
    return copy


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
    ceil_mode: bool = False,
) -> KernelMap:
    """The map of a convolution or pooling. Each size is one integer, or one for each axis.

    Args:
        coords: Integer [N, 1 + D]: the batch index, then the slowest axis first.
        spatial_shape: The grid's D extents.
        kernel_size: As in torch, like `stride`, `padding`, `dilation` and `output_padding`.
        kind: "regular" and "transposed" sort their outputs. Those of "submanifold" are the inputs,
            in their order.
        batch_size: A bound on the batch indices, if one is known.
        check: Duplicate and out-of-range coordinates raise. Without it, rows out of range have no
            links, and of duplicates only the last has any.
        ceil_mode: A regular window may overhang the far edge, as in torch's pooling.

    ```python
    coords = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 2]])
    voxelops.kernel_map(coords, (4, 4, 4), 3, kind="submanifold").neighbors  # [27, 2]
    ```
    """
    shape = checked_shape(spatial_shape)
    window = geometry(len(shape), kind, kernel_size, stride, padding, dilation, output_padding)
    coords = checked_coords(coords, len(shape))
    if batch_size is not None:
        batch_size = checks.integer("batch_size", batch_size)
    return build_map(coords.clone(), shape, batch_size, window.ceiled(ceil_mode), bool(check))[0]


def build_map(
    coords: Tensor,
    shape: tuple[int, ...],
    batch_size: int | None,
    window: Geometry,
    check: bool,
    capacity: int | None = None,
    out_shape: tuple[int, ...] | None = None,
) -> tuple[KernelMap, Tensor]:
    """`kernel_map` on checked arguments, and its report. The map keeps `coords` itself.

    With a `capacity` the sites are padded, and the report holds what would have been raised.
    """
    kind, kernel, stride, padding, dilation, _ = window
    out_shape = window.out_shape(shape) if out_shape is None else out_shape
    mirrored, transposed = kind == "submanifold", kind == "transposed"
    sites = out_coords = coords.int()
    if mirrored:
        table, report = _kernels.submanifold_map(
            coords, shape, batch_size, kernel, dilation, check, capacity is not None
        )
    else:
        table, out_coords, report = _kernels.strided_map(
            coords,
            shape,
            batch_size,
            out_shape,
            kernel,
            stride,
            padding,
            dilation,
            transposed,
            check,
            capacity,
        )
    return map_of(table, sites, shape, out_coords, out_shape, kernel, transposed, mirrored), report


def map_of(*parts: Any) -> KernelMap:
    """A map of an [M, K] table that is known to be valid. The parts are those of `_set`."""
    return object.__new__(KernelMap)._set(*parts)


def identity_map(coords: Tensor, shape: tuple[int, ...]) -> KernelMap:
    """The map of a kernel of size 1 on any rows, duplicates included."""
    table = torch.arange(coords.shape[0], dtype=torch.int32, device=coords.device)[:, None]
    return map_of(table, coords, shape, coords, shape, (1,) * len(shape), False, True)


def mark_validated(coords: Tensor, shape: Sequence[int], batch_size: int) -> None:
    """Note that these rows are distinct and in range, where checking them would be a sync."""
    if cache.trusts_version(coords):
        cache.mark_cacheable(coords)
        cache.remember(coords, "bounds", (batch_size, *shape))


def is_validated(coords: Tensor, shape: Sequence[int], batch_size: int) -> bool:
    known, bounds = cache.recall(coords, "bounds"), (batch_size, *shape)
    return known is not None and all(a <= b for a, b in zip(known, bounds, strict=False))


def checked_coords(
    coords: Tensor, ndim: int | None, name: str = "coords", dtypes: Any = checks.INTEGERS
) -> Tensor:
    coords = checks.tensor(name, coords, dtypes, "N, 1 + D")
    checks.rows(name, coords.shape[0])
    if ndim is None:
        if not 2 <= coords.shape[1] <= 5:
            raise ValueError(
                f"{name} must have a batch index and 1 to 4 axes, got {coords.shape[1]} columns"
            )
    elif coords.shape[1] != 1 + ndim:
        raise ValueError(
            f"{name} must have {1 + ndim} columns, a batch index and one for each axis of the "
            f"spatial shape, got {coords.shape[1]}"
        )
    return coords


def checked_features(features: Tensor, map: KernelMap) -> Tensor:
    if not isinstance(map, KernelMap):
        raise TypeError(f"map must be a KernelMap, got {type(map).__name__}")
    map._refresh()
    features = checks.tensor("features", features, checks.FLOATS, "N, C")
    if features.device != map._table.device:
        checks.same_device(map=map._table, features=features)
    checks.same_rows("features", features, map._inputs, "the map's input")
    return features

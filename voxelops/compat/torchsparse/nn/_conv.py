"""torchsparse's convolution and its rules for output sites."""

import functools
import math

import torch
from torch import Tensor

from voxelops._ops.conv import convolve
from voxelops._ops.maps import Geometry, KernelMap, Sizes, geometry, identity_map
from voxelops._runtime import cache, checks, readback, torch_private
from voxelops._runtime.operators import untraced
from voxelops.compat.torchsparse.tensor import SparseTensor
from voxelops.sparse import Coordinates, scaled
from voxelops.sparse.conv import Convolve
from voxelops.sparse.coordinates import reversed_map
from voxelops.sparse.grids import Frame, Ints
from voxelops.sparse.status import Status


class _Level:
    """What `kmaps` holds for a stride: the sites of some `coords`, as those were then."""

    def __init__(self, coords: Tensor, given: Coordinates) -> None:
        self.coords, self.given, self.sites = coords, given, given.distinct()
        self.version = _version(coords)
        self.values = coords.clone() if coords.is_cpu and readback.has_values(coords) else None

    def holds(self, coords: Tensor) -> bool:
        if self.values is not None:
            return readback.same_integers(self.values, coords)
        return coords is self.coords and _version(coords) == self.version

    @functools.cached_property
    def flipped(self) -> Coordinates:
        """The same rows with their axes reversed, for kernels whose first axis is the fastest."""
        sites = self.sites
        return sites.replace(
            cells=cache.cacheable_copy(scaled.flip_axes(sites.cells)),
            shape=sites.shape[::-1],
            origin=sites.origin and sites.origin[::-1],
            frame=Frame(sites.frame.stride[::-1]),
        )


def _version(coords: Tensor) -> int | None:
    return None if coords.is_inference() else torch_private.version(coords)


def _rolled(rows: Tensor, first: int) -> Tensor:
    """The columns from `first` on, then the others. `roll` branches on having no rows."""
    return torch.cat([rows[:, first:], rows[:, :first]], 1)


def _level(x: SparseTensor, coords: Tensor, stride: Ints) -> _Level:
    rows = checks.tensor("coords", coords, checks.INTEGERS, "N, 4")
    if isinstance(known := x.kmaps.get(stride), _Level) and known.holds(rows):
        return known
    if rows.shape[1] != 4:
        raise ValueError(f"coords must have 4 columns, x, y, z and batch, got {rows.shape[1]}")
    return _Level(rows, scaled.from_scaled(_rolled(rows, 3), stride, x.batch_size, x.status))


def _window(size: Ints, stride: Ints) -> Geometry:
    """Dilation has no effect in torchsparse 1.4."""
    padding = tuple((k - 1) // 2 for k in size)
    return Geometry("regular", size, stride, padding, (1, 1, 1), (0, 0, 0))


def _strided(level: _Level, size: Ints, stride: Ints, status: Status | None) -> _Level:
    inputs = level.sites.replace(status=status)
    if all(step in (1, k) for step, k in zip(stride, size, strict=True)):
        sites = inputs.slide(geometry(3, "regular", stride, stride))[1]
    else:
        # The sites that the kernel reaches, but none below the inputs' least coordinates.
        sites, own = (
            inputs.slide(scaled.reaching(_window(size, stride)))[1],
            scaled.scaled_rows(inputs),
        )
        own = own.masked_fill(own[:, :1] < 0, checks.MAX_EXTENT)
        least = torch.nn.functional.pad(own, (0, 0, 0, 1), value=checks.MAX_EXTENT).amin(0)
        sites = sites.subset(sites.kept_rows((scaled.scaled_rows(sites) >= least).all(1)))
    sites.parent, sites.owns_maps = None, True
    return _Level(_rolled(scaled.scaled_rows(sites), 1), sites)


def _map(fine: _Level, coarse: _Level, size: Ints) -> KernelMap:
    if math.prod(size) % 2:
        return scaled.map_between(fine.flipped, coarse.flipped, _window(size[::-1], (1, 1, 1)))
    return scaled.map_between(fine.sites, coarse.sites, _window(size, (1, 1, 1)))


@untraced
def _mapped(
    x: SparseTensor, size: Ints, stride: Ints, transposed: bool
) -> tuple[_Level, KernelMap, _Level, SparseTensor]:
    """The input's level, the map, the output's level, and a tensor on that."""
    inputs = outputs = _level(x, x.coords, x.stride)
    out = x.with_features(x.feats)
    out.cmaps, out.kmaps = {**x.cmaps, x.stride: inputs.coords}, {**x.kmaps, x.stride: inputs}
    if transposed:
        out.stride = scaled.finer_stride(x.stride, stride)
        if out.stride not in out.cmaps:
            raise ValueError(f"a transposed layer needs an earlier tensor of stride {out.stride}")
        out.coords = out.cmaps[out.stride].to(inputs.coords.device)
        outputs = _level(out, out.coords, out.stride)
        map = reversed_map(_map(outputs, inputs, size))
    else:
        if max(stride) > 1:
            outputs = _strided(inputs, size, stride, x.status)
            out.coords, out.status = outputs.coords, outputs.sites.status
            out.stride = outputs.sites.frame.stride
        map = _map(inputs, outputs, size)
    out.cmaps[out.stride], out.kmaps[out.stride] = out.coords, outputs
    return inputs, map, outputs, out


def run(
    x: SparseTensor, convolve: Convolve, size: Ints, stride: Ints, transposed: bool
) -> SparseTensor:
    if not isinstance(x, SparseTensor):
        raise TypeError(f"input must be a SparseTensor, got {type(x).__name__}")
    if max(*size, *stride) == 1:
        return x.with_features(convolve(x.feats, identity_map(x.coords, (1, 1, 1))))
    inputs, map, outputs, out = _mapped(x, size, stride, transposed)
    out.feats = outputs.given.spread_rows(convolve(inputs.given.merged_rows(x.feats, "first"), map))
    return out


def spdownsample(
    coords: Tensor, stride: Sizes = 2, kernel_size: Sizes = 2, tensor_stride: Sizes = 1
) -> Tensor:
    """The output coordinates of a strided convolution, sorted by batch, x, y and z."""
    _, size, stride, *_ = geometry(3, "regular", kernel_size, stride)
    x = SparseTensor(None, coords, checks.integers("tensor_stride", tensor_stride, 3, 1))
    return _strided(_level(x, coords, x.stride), size, stride, None).coords


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Sizes,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    transposed: bool = False,
) -> SparseTensor:
    """`weight` is [K, Cin, Cout]. Of rows with equal coordinates, only the first is read."""
    _, size, stride, *_ = geometry(3, "regular", kernel_size, stride, 0, dilation)
    weight, volume = checks.tensor("weight", weight, checks.FLOATS), math.prod(size)
    if weight.ndim < 2 or math.prod(weight.shape[:-2]) != volume:
        raise ValueError(f"weight must have shape [{volume}, Cin, Cout], got {list(weight.shape)}")

    def convolved(features: Tensor, map: KernelMap) -> Tensor:
        return convolve(features, weight, bias, map, "kio", weight.shape[-2], weight.shape[-1], 1)

    return run(input, convolved, size, stride, transposed)

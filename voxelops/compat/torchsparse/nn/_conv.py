"""torchsparse's convolution and its rules for output sites."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from voxelops import KernelMap, gather
from voxelops.compat._core import (
    Sizes,
    checked_features,
    checks,
    convolve,
    geometry,
    identity_map,
    reversed_map,
    untraced,
)
from voxelops.compat._lattice import Ints, Kernel, Lattice, Merged
from voxelops.compat.torchsparse.tensor import SparseTensor


class _Level(NamedTuple):
    """What `kmaps` holds for one tensor of coordinates, which it keeps alive."""

    coords: Tensor
    lattice: Lattice
    merged: Merged | None


def _key(coords: Tensor, stride: Ints) -> tuple[Any, ...]:
    return id(coords), None if coords.is_inference() else coords._version, stride


def _rolled(rows: Tensor, first: int) -> Tensor:
    """The columns from `first` on, then the others. `roll` branches on having no rows."""
    return torch.cat([rows[:, first:], rows[:, :first]], 1)


@untraced
def _level(coords: Tensor, stride: Ints, cache: dict[Any, Any]) -> _Level:
    rows = checks.tensor("coords", coords, checks.INTEGERS, "N, 4")
    if _key(rows, stride) not in cache:
        if rows.shape[1] != 4:
            raise ValueError(f"coords must have 4 columns, x, y, z and batch, got {rows.shape[1]}")
        cache[_key(rows, stride)] = _Level(rows, *Lattice.of(_rolled(rows, 3), stride))
    level: _Level = cache[_key(rows, stride)]
    return level


def _kernel(size: Ints) -> Kernel:
    """Dilation has no effect in torchsparse 1.4."""
    return Kernel(size, tuple(-((k - 1) // 2) for k in size), (1, 1, 1))


def _coarser(lattice: Lattice, size: Ints, stride: Ints) -> Lattice:
    if all(step in (1, k) for step, k in zip(stride, size, strict=True)):
        return lattice.coarser(stride)
    return lattice.reached(_kernel(size), stride, from_least=True)


@untraced
def _strided(level: _Level, size: Ints, stride: Ints, cache: dict[Any, Any]) -> _Level:
    key = *_key(level.coords, level.lattice.stride), size, stride
    if key not in cache:
        lattice = _coarser(level.lattice, size, stride)
        coords = _rolled(lattice.coords(), 1)
        cache[key] = cache[_key(coords, lattice.stride)] = _Level(coords, lattice, None)
    outputs: _Level = cache[key]
    return outputs


@untraced
def _map(fine: Lattice, coarse: Lattice, size: Ints) -> KernelMap:
    if math.prod(size) % 2:
        return fine.flipped.map_to(coarse.flipped, _kernel(size).flipped())
    return fine.map_to(coarse, _kernel(size))


def spdownsample(
    coords: Tensor, stride: Sizes = 2, kernel_size: Sizes = 2, tensor_stride: Sizes = 1
) -> Tensor:
    """The output coordinates of a strided convolution, sorted by batch, x, y and z."""
    _, size, stride, *_ = geometry(3, "regular", kernel_size, stride)
    level = _level(coords, checks.integers("tensor_stride", tensor_stride, 3, 1), {})
    return _strided(level, size, stride, {}).coords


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

    return through(input, partial(convolved, weight, bias), size, stride, transposed)


def convolved(weight: Tensor, bias: Tensor | None, features: Tensor, map: KernelMap) -> Tensor:
    channels = weight.shape[-2], weight.shape[-1]
    return convolve(checked_features(features, map), weight, bias, map, "kio", *channels, 1)


def through(
    input: SparseTensor,
    apply: Callable[[Tensor, KernelMap], Tensor],
    size: Ints,
    stride: Ints,
    transposed: bool,
) -> SparseTensor:
    """Runs `apply` over the map of such a convolution."""
    if not isinstance(input, SparseTensor):
        raise TypeError(f"input must be a SparseTensor, got {type(input).__name__}")
    input.cmaps.setdefault(input.stride, input.coords)
    if max(*size, *stride) == 1:
        return input._like(apply(input.feats, identity_map(input.coords, (1, 1, 1))))
    inputs = outputs = _level(input.coords, input.stride, input.kmaps)
    if transposed:
        finer = inputs.lattice.finer_stride(stride)
        if finer not in input.cmaps:
            raise ValueError(f"a transposed layer needs an earlier tensor of stride {finer}")
        outputs = _level(input.cmaps[finer], finer, input.kmaps)
        map = reversed_map(_map(outputs.lattice, inputs.lattice, size))
    else:
        outputs = _strided(inputs, size, stride, input.kmaps) if max(stride) > 1 else inputs
        map = _map(inputs.lattice, outputs.lattice, size)
    features = input.feats
    if inputs.merged is not None:
        checks.same_rows("feats", features, input.coords.shape[0], "coords")
        features = gather(features, inputs.merged.first, check=False)
    features = apply(features, map)
    if outputs.merged is not None:
        features = gather(features, outputs.merged.inverse, check=False)
    out = input._like(features)
    out.coords, out.stride = outputs.coords, outputs.lattice.stride
    out.cmaps.setdefault(out.stride, out.coords)
    return out

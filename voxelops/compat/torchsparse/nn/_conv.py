"""torchsparse's convolution, with the arguments of either version."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from voxelops._ops.conv import convolve, matmul_tf32
from voxelops._ops.maps import KernelMap, Sizes, geometry, identity_map
from voxelops._runtime import checks
from voxelops._runtime.operators import untraced
from voxelops.compat.torchsparse import _versions, backends
from voxelops.compat.torchsparse._undecided import both_ways
from voxelops.compat.torchsparse.nn import _levels, conv_config
from voxelops.compat.torchsparse.nn._levels import Kernel, Level
from voxelops.compat.torchsparse.tensor import SparseTensor
from voxelops.sparse import scaled
from voxelops.sparse.conv import Convolve
from voxelops.sparse.coordinates import reversed_map
from voxelops.sparse.grids import Ints


class Options(NamedTuple):
    """A layer's arguments after the stride, and the version if that is known."""

    version: str | None
    padding: Any = 0
    dilation: Any = 1
    bias: bool = False
    transposed: bool = False
    generative: bool = False
    config: Any = None


def options(args: tuple[Any, ...], named: dict[str, Any], order: tuple[str, ...]) -> Options:
    """2.1 puts `padding` before the arguments of 1.4, and adds others. `order` is that of 2.1."""
    version = _versions.chosen()
    newer = named.keys() & {"padding", "generative", "config"}
    if version is None and (newer or (args and ("dilation" in named or args[0] in (0, (0, 0, 0))))):
        version = "2.1"
    elif version is None and len(args) > 1:
        version = "1.4" if isinstance(args[1], bool) else "2.1"
    if version == "1.4":
        order = tuple(name for name in order if name not in ("padding", "generative", "config"))
    given = dict(zip(order, args, strict=False))
    if len(args) > len(order) or named.keys() - order[len(args) :]:
        raise TypeError(
            f"after the stride, torchsparse {version or '2.1'} takes {', '.join(order)}, got "
            f"{len(args)} arguments and {sorted(named)}"
        )
    # A lone argument of an unknown version counts as padding: 1.4 ignores that and the dilation.
    return Options(version, **given, **named)


def wants_tf32(version: str | None) -> bool:
    return backends.allow_tf32 if (version or _versions.chosen()) == "2.1" else matmul_tf32()


@untraced
def _mapped(
    x: SparseTensor, size: Ints, stride: Ints, given: Options
) -> tuple[Level, KernelMap, Level, SparseTensor]:
    """The input's level, the map, the output's level, and a tensor on that."""
    kernel = Kernel(size, stride)
    if x._settled(given.version) == "2.1":
        kmap_mode, downsample_mode = conv_config._modes(given.config)
        checks.choice("kmap_mode", kmap_mode, ("hashmap_on_the_fly", "hashmap"))
        checks.choice("downsample_mode", downsample_mode, ("spconv", "minkowski"))
        padding = checks.integers("padding", given.padding, 3)
        kernel = Kernel(size, stride, padding, kmap_mode, downsample_mode)
    inputs = outputs = _levels.level(x, x.coords, x.stride)
    out = x.with_features(x._features)
    out.cmaps, out.kmaps = {**x.cmaps, x.stride: inputs.coords}, {**x.kmaps, x.stride: inputs}
    if given.generative:
        out.stride = tuple(max(a // b, 1) for a, b in zip(x.stride, stride, strict=True))
        spread, outputs = _levels.generated(x, inputs, kernel, out.stride)
        out.coords, out.spatial_range = outputs.coords, kernel.range_after(x.spatial_range)
        map = _levels.kernel_map(spread, outputs, kernel)
    elif given.transposed:
        out.stride = scaled.finer_stride(x.stride, stride)
        if out.stride not in out.cmaps:
            raise ValueError(f"a transposed layer needs an earlier tensor of stride {out.stride}")
        if x.version == "2.1" and max(stride) > 1:
            if (undone := x.windows.get((out.stride, size, stride))) is None:
                raise ValueError(f"no layer of kernel size {size} and stride {stride} came before")
            kernel, out.spatial_range = Kernel(*undone[0]), undone[1]
        out.coords = out.cmaps[out.stride].to(inputs.coords.device)
        outputs = _levels.level(out, out.coords, out.stride)
        map = reversed_map(_levels.kernel_map(outputs, inputs, kernel))
    else:
        if max(stride) > 1:
            outputs = _levels.strided(x, inputs, kernel)
            out.coords, out.status = outputs.coords, outputs.sites.status
            out.stride = outputs.sites.frame.stride
            out.windows = {**x.windows, (x.stride, size, stride): (tuple(kernel), x.spatial_range)}
        out.spatial_range = kernel.range_after(x.spatial_range)
        map = _levels.kernel_map(inputs, outputs, kernel)
    out.cmaps[out.stride], out.kmaps[out.stride] = out.coords, outputs
    return inputs, map, outputs, out


def run(
    x: SparseTensor, convolve: Convolve, size: Ints, stride: Ints, given: Options
) -> SparseTensor:
    if not isinstance(x, SparseTensor):
        raise TypeError(f"input must be a SparseTensor, got {type(x).__name__}")
    if max(*size, *stride) == 1:
        out = x.with_features(convolve(x._features, identity_map(x.coords, (1, 1, 1))))
        out.version = x.version or given.version
        return out
    if not given.version and (
        both := both_ways(lambda y: run(y, convolve, size, stride, given), x)
    ):
        return both
    inputs, map, outputs, out = _mapped(x, size, stride, given)
    out.feats = outputs.given.spread_rows(
        convolve(inputs.given.merged_rows(x._features, "first"), map)
    )
    return out


def spdownsample(
    coords: Tensor, stride: Sizes = 2, kernel_size: Sizes = 2, *args: Any, **kwargs: Any
) -> Tensor:
    """The output coordinates of a strided convolution, sorted by batch, x, y and z.

    1.4 goes on with `tensor_stride`, and 2.1 with `padding`, `spatial_range` and `downsample_mode`.
    """
    _, size, stride, *_ = geometry(3, "regular", kernel_size, stride)

    def older(tensor_stride: Sizes = 1) -> tuple[SparseTensor, Kernel]:
        return SparseTensor(None, coords, tensor_stride, version="1.4"), Kernel(size, stride)

    def newer(
        padding: Sizes = 0, spatial_range: Ints | None = None, downsample_mode: str = "spconv"
    ) -> tuple[SparseTensor, Kernel]:
        checks.choice("downsample_mode", downsample_mode, ("spconv", "minkowski"))
        padding = checks.integers("padding", padding, 3)
        x = SparseTensor(None, coords, 1, spatial_range, version="2.1")
        return x, Kernel(size, stride, padding, "hashmap", downsample_mode)

    x, kernel = (older if _versions.of_coords(coords) == "1.4" else newer)(*args, **kwargs)
    return _levels.strided(x, _levels.level(x, coords, x.stride), kernel).coords


def conv3d(
    input: SparseTensor,
    weight: Tensor,
    kernel_size: Sizes,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    *args: Any,
    training: bool = False,
    **kwargs: Any,
) -> SparseTensor:
    """`weight` is [K, Cin, Cout]. Of rows with equal coordinates, only the first is read.

    1.4 goes on with `dilation` and `transposed`, and 2.1 with `padding`, `dilation`, `config`,
    `transposed` and `generative`.
    """
    given = options(args, kwargs, ("padding", "dilation", "config", "transposed", "generative"))
    _, size, stride, *_ = geometry(3, "regular", kernel_size, stride, 0, given.dilation)
    weight, volume = checks.tensor("weight", weight, checks.FLOATS), math.prod(size)
    if weight.ndim < 2 or math.prod(weight.shape[:-2]) != volume:
        raise ValueError(f"weight must have shape [{volume}, Cin, Cout], got {list(weight.shape)}")

    def convolved(features: Tensor, map: KernelMap) -> Tensor:
        sizes = weight.shape[-2], weight.shape[-1], 1
        return convolve(
            features, weight, bias, map, "kio", *sizes, lambda: wants_tf32(given.version)
        )

    return run(input, convolved, size, stride, given)

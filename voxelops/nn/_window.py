"""What convolution and pooling share: the rules for their output sites."""

from typing import Any, TypeVar

from torch import Tensor
from torch.nn import Module

from voxelops._ops.maps import Geometry
from voxelops._runtime import checks
from voxelops._runtime.promises import promise_batch
from voxelops.sparse import Coordinates, SparseTensor
from voxelops.sparse.conv import Convolve
from voxelops.sparse.modules import checked_input

X = TypeVar("X", bound=SparseTensor)


def input_sites(layer: Module, x: Any, ndim: int | None = None) -> Coordinates:
    sites = checked_input(x, SparseTensor, layer).sites
    if ndim is not None and len(sites.shape) != ndim:
        raise ValueError(f"the input must have {ndim} spatial axes, got {len(sites.shape)}")
    return sites


def output(layer: Module, x: X, features: Tensor, sites: Coordinates) -> X:
    if layer.training:
        promise_batch(features)
    return x._at(features, sites)


def slide(
    layer: Module,
    x: SparseTensor,
    inputs: Coordinates,
    window: Geometry,
    apply: Convolve,
    sites: SparseTensor | None = None,
) -> SparseTensor:
    """Runs `apply` over the window's map, to the sites that it reaches or to given ones."""
    if sites is not None:
        outputs = given_sites(inputs, window, sites)
        map = inputs.onto(window, outputs)
    else:
        map, outputs = inputs.slide(window)
    return output(layer, x, apply(x._features, map), outputs)


def given_sites(inputs: Coordinates, window: Geometry, y: SparseTensor) -> Coordinates:
    """`y`'s sites as the window's outputs. Refuses those of another resolution."""
    if not isinstance(y, SparseTensor):
        raise TypeError(f"sites must be a SparseTensor, got {type(y).__name__}")
    given, frame = y.sites, inputs.frame.after(window)
    checks.same_device(x=inputs.cells, sites=given.cells)
    if (inputs.status is None) != (given.status is None):
        raise ValueError("the input and sites must both have a capacity, or neither")
    if (inputs.origin is None) != (given.origin is None):
        raise ValueError("the input and sites must both have a spatial_shape, or neither")
    if inputs.batch_size != given.batch_size:
        raise ValueError(
            f"sites must have batch_size {inputs.batch_size} like the input, got {given.batch_size}"
        )
    if inputs.origin is None:
        _check_shape(window, inputs.shape, given.shape)
    elif given.frame.stride != frame.stride:
        raise ValueError(f"sites must have the stride {frame.stride}, got {given.frame.stride}")
    if given.frame.stride != frame.stride or (frame.voxel_size and not given.frame.voxel_size):
        given = given.replace(frame=frame)
    return given.following(inputs)


def _check_shape(window: Geometry, shape: tuple[int, ...], given: tuple[int, ...]) -> None:
    """Rounding, on the way down or up, is allowed for."""
    expected = window.ceiled().out_shape(shape)
    slack = window.stride if window.kind == "transposed" else [min(s, 2) for s in window.stride]
    if len(given) != len(expected) or any(
        abs(a - b) >= room for a, b, room in zip(given, expected, slack, strict=True)
    ):
        raise ValueError(
            f"sites must have the layer's output shape {expected}, give or take the rounding of "
            f"its stride, got spatial_shape {given}"
        )

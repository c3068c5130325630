"""What convolution and pooling share: the rules for their output sites."""

import functools
import warnings
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from voxelops._ops.maps import Geometry
from voxelops._runtime import checks
from voxelops._runtime.promises import promise_rows
from voxelops.sparse import Coordinates, SparseTensor
from voxelops.sparse.conv import Convolve
from voxelops.sparse.modules import checked_input

_warned: weakref.WeakSet[Module] = weakref.WeakSet()


def input_sites(layer: Module, x: Any, ndim: int | None = None) -> Coordinates:
    sites = checked_input(x, SparseTensor, layer).sites
    if ndim is not None and len(sites.shape) != ndim:
        raise ValueError(f"the input must have {ndim} spatial axes, got {len(sites.shape)}")
    return sites


def output(layer: Module, x: Any, features: Tensor, sites: Coordinates) -> Any:
    if layer.training and torch.compiler.is_compiling():
        promise_rows(features, 2)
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
        lost = _past_the_edge(layer, inputs, window) if window.kind == "regular" else None
        map, outputs = inputs.slide(window)
        if lost is not None and lost:
            _warned.add(layer)
            warnings.warn(
                f"{int(lost):,} of {len(inputs.cells):,} sites at the edge of spatial_shape "
                f"{inputs.shape} reach no output of {layer}, as in a dense layer. To keep them, "
                "leave out the spatial_shape, or give the layer ceil_mode=True",
                stacklevel=2,
            )
    result: SparseTensor = output(layer, x, apply(x._features, map), outputs)
    return result


def _past_the_edge(layer: Module, sites: Coordinates, window: Geometry) -> Tensor | None:
    """How many sites a regular window reaches only with `ceil_mode`; None if none can be told.

    The count is on its way to the host, and is there after the sync of the window's map.
    """
    if sites.bounds is None or not sites.will_sync(window):
        return None
    if not (edges := _edges(sites.bounds, window)) or layer in _warned:
        return None
    lost = functools.reduce(torch.logical_or, (sites.cells[:, axis] >= at for axis, at in edges))
    return lost.count_nonzero().to("cpu", non_blocking=True)


@functools.lru_cache(256)
def _edges(shape: tuple[int, ...], window: Geometry) -> list[tuple[int, int]]:
    """Each axis on which the windows end early, with the first cell past them."""
    edges = []
    for axis, sizes in enumerate(zip(shape, window.spans(), *window[2:], strict=True), 1):
        extent, span, stride, padding, _, overhang = sizes
        last, spare = divmod(extent + 2 * padding - span, stride)
        first = last * stride - padding + max(span, stride)
        if spare and not overhang and first < extent:
            edges.append((axis, first))
    return edges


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

"""How far a network reaches, from its calls on a few sites."""

import math
from contextlib import ExitStack
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from voxelops import nn
from voxelops.sparse import SparseTensor, links
from voxelops.sparse.coordinates import Coordinates, Lineage
from voxelops.sparse.modules import ROW_NORMS
from voxelops.tiling._windows import NotLocalError, Windows

Grid = tuple[tuple[int, ...] | None, int, Lineage]

_PROBE_ROWS = 128
_GLOBAL = (nn.SparseGlobalAvgPool, nn.SparseGlobalMaxPool, nn.SparseGroupNorm)


class Reach(NamedTuple):
    """What an output depends on, for each spatial axis, in cells of the network's input."""

    before: tuple[int, ...]
    """How far before an output's place its inputs can lie."""
    after: tuple[int, ...]
    """How far after it."""
    stride: tuple[int, ...]
    """The size of a cell on the coarsest level."""
    scale: tuple[Fraction, ...]
    """The size of an output's cell. Its place is its coordinates times this."""
    keeps_sites: bool
    """Whether the outputs are sites of the input, in its order. New sites are sorted."""


def reach(model: Module, x: SparseTensor) -> Reach:
    """Work out how far `model` reaches, by calling it on a few sites of `x`.

    The windows of its convolutions and pools are added up. Raises `ValueError`, naming the layer,
    for anything else that carries values between sites: global pooling, a norm by the scene's or
    the batch's statistics, attention, or indexing by neighbours.

    Args:
        model: In eval mode. It takes a `SparseTensor` and gives one with the same axes.
        x: An input, with at least one site.
    """
    check_input(x)
    for name, layer in model.named_modules():
        if reason := _sees_everything(layer):
            raise ValueError(_refusal(name, layer, reason))
    with torch.no_grad():
        try:
            return _measure(model, x)
        except NotLocalError as error:
            name, layer = _blame(model, _probe(x))  # a new probe, whose maps are not yet built
            raise type(error)(_refusal(name, layer, str(error))) from None


def check_input(x: Any) -> None:
    if not isinstance(x, SparseTensor):
        raise TypeError(f"x must be a SparseTensor, got {type(x).__name__}")
    if x.status is not None:
        raise ValueError("x must not have a capacity; call x.trimmed()")


def _sees_everything(layer: Module) -> str | None:
    if isinstance(layer, _GLOBAL) or (isinstance(layer, ROW_NORMS) and layer.running_mean is None):
        return "each of its results depends on the whole scene"
    has_state = isinstance(layer, torch.nn.Dropout) or any(True for _ in layer.buffers(False))
    return "it is in training mode; call eval()" if layer.training and has_state else None


def _refusal(name: str, layer: Module, reason: str) -> str:
    where = f"its layer {name!r}" if name else "its own forward"
    return f"the model cannot be tiled because of {where} ({type(layer).__name__}): {reason}"


def _probe(x: SparseTensor) -> SparseTensor:
    """Some sites in no sorted order, away from the far edges, which a strided layer may drop."""
    rows = x.sites.rows().long()
    if not len(rows):
        raise ValueError("x must have at least one site")
    middle = rows[(rows - rows.amax(0))[:, 1:].amax(1).argmin()]
    distance = (rows - middle).abs().amax(1).masked_fill(rows[:, 0] != middle[0], 2**40)
    nearest, picked = distance.topk(min(_PROBE_ROWS, len(rows)), largest=False)
    picked = picked[nearest < 2**40]
    features = x.features.detach()[picked].nan_to_num(0, 0, 0)
    return on_rows(x, features, rows[picked], grid_of(x.sites))


def grid_of(sites: Coordinates) -> Grid:
    return sites.bounds, sites.batch_size, Lineage(sites.frame)


def on_rows(x: SparseTensor, features: Tensor, rows: Tensor, grid: Grid) -> SparseTensor:
    """A tensor of `x`'s class that shares no map with it."""
    return x._anew(features, Coordinates.of(rows, *grid))


def _watched(model: Module, x: SparseTensor) -> tuple[SparseTensor, Windows]:
    windows = Windows(x.sites)
    links.observers.append(windows.link)
    try:
        with windows:
            out = model(x)
    finally:
        links.observers.remove(windows.link)
    if not isinstance(out, SparseTensor):
        raise NotLocalError(f"it must return a SparseTensor, got {type(out).__name__}")
    return out, windows


def _gap(rows: Tensor, windows: Windows) -> int:
    """A step along the last axis that takes these rows out of their own reach."""
    stride = math.ceil(max(scale[-1] for _, scale in windows.levels))
    gap = int(rows[:, -1].max() - rows[:, -1].min()) + 2 * (windows.before[-1] + windows.after[-1])
    return (math.ceil(gap / stride) + 2) * stride


def _pair(near: SparseTensor, windows: Windows) -> tuple[SparseTensor, SparseTensor]:
    """The probe alone, and behind a copy out of its reach whose features would show anywhere."""
    rows, features = near.sites.rows(), near.features
    far, loud, shift = rows.clone(), features.clone(), _gap(rows, windows)
    far[:, -1] += shift
    if loud.is_floating_point():
        loud = (features.abs().amax() + 1).clamp(max=500) * 100 * features.sign()
        loud[::2] = math.nan
    both = torch.cat([loud, features]), torch.cat([far, rows])
    shape, batch_size, lineage = grid_of(near.sites)
    wider = shape and (*shape[:-1], shape[-1] + shift), batch_size, lineage
    return on_rows(near, features, rows, wider), on_rows(near, *both, wider)


def _between_corners(x: SparseTensor, windows: Windows) -> tuple[SparseTensor, SparseTensor]:
    """One site alone, and between two out of its reach that move the extremes and the mean."""
    low, high = x.sites.rows().long().aminmax(dim=0)
    rows = torch.stack([low + (high - low + 1) // 3, low, high])
    gap, start = _gap(rows[:1], windows), int(low[-1])
    rows[:, 0], rows[:, -1] = low[0], start + gap * rows.new_tensor([1, 0, 3])
    shape, batch_size, lineage = grid_of(x.sites)
    wider = shape and (*shape[:-1], max(shape[-1], start + 4 * gap)), batch_size, lineage
    features = x.features.detach()[:1].nan_to_num(0, 0, 0).repeat(3, 1)
    return on_rows(x, features[:1], rows[:1], wider), on_rows(x, features, rows, wider)


def _require_same(wanted: SparseTensor, out: SparseTensor) -> None:
    places = out.sites.find(wanted.sites.rows())
    if (places >= 0).all():
        found, values = out.features[places].double(), wanted.features.double()
        # torch's products may round differently for another number of rows.
        slack = 0.01 * float(values.nan_to_num(0, 0, 0).abs().max()) if values.numel() else 0
        if torch.allclose(found, values, 0, slack, equal_nan=True):
            return
    raise NotLocalError("its results depend on sites beyond the reach of its windows")


def _measure(model: Module, x: SparseTensor) -> Reach:
    near = _probe(x)
    alone, both = _pair(near, _watched(model, near)[1])
    wanted, (out, windows) = model(alone), _watched(model, both)
    if (scale := windows.scale_of(out.sites)) is None:
        raise NotLocalError("its output sites must be made by layers, on the axes of the input")
    _require_same(wanted, out)
    _require_same(*map(model, _between_corners(x, windows)))

    coarsest = map(max, zip(*(scale for _, scale in windows.levels), strict=True))
    sizes = windows.before, windows.after, coarsest
    before, after, stride = (tuple(map(math.ceil, each)) for each in sizes)
    return Reach(before, after, stride, scale, not windows.is_sorted(out.sites))


def _blame(model: Module, near: SparseTensor) -> tuple[str, Module]:
    """The layer that was running at a refusal, or else the first that NaN from afar got into."""
    running: list[tuple[str, Module]] = [("", model)]
    outputs: list[tuple[tuple[str, Module], Any]] = []

    def enter(name: str, layer: Module, inputs: Any) -> None:
        running.append((name, layer))

    def leave(layer: Module, inputs: Any, output: Any) -> None:
        outputs.append((running.pop(), getattr(output, "features", output)))

    with ExitStack() as hooks:
        for name, layer in model.named_modules():
            hooks.enter_context(layer.register_forward_pre_hook(partial(enter, name)))
            hooks.enter_context(layer.register_forward_hook(leave))
        try:
            alone, both = _pair(near, _watched(model, near)[1])
            outputs.clear()
            model(alone)
            calls = len(outputs)
            _watched(model, both)
        except NotLocalError:
            return running[-1]
    pairs = zip(outputs[:calls], outputs[calls:], strict=False)
    spoiled = (layer for (layer, a), (_, b) in pairs if _finite_rows(b) < _finite_rows(a))
    return next(spoiled, ("", model))


def _finite_rows(values: Any) -> int:
    if not isinstance(values, Tensor) or values.ndim < 2:
        return 0
    return int(values.isfinite().flatten(1).all(1).sum())

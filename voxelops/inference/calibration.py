"""Chooses the convolutions that int8 does not hurt, and their steps."""

import math
import statistics
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from voxelops import _kernels
from voxelops._ops.conv import convolve
from voxelops._ops.maps import KernelMap
from voxelops.inference.layers import is_freezable
from voxelops.sparse.plain import is_ours, is_plain

_MAX_ERROR = 0.06
_BINS = 2048
# An input has stray values if it needs this many times the median input's step.
_STRAY = 4
_LEAST_DEPTH = 8  # narrower layers gain nothing
_MOST_PRODUCTS = 2**17 - 1
_TINY = torch.finfo(torch.float32).tiny


class Choice(NamedTuple):
    note: str
    tensors: tuple[Tensor, ...] = ()
    """For int8: the weight, its steps and the input's step."""


def calibrate(
    model: Module, batches: Callable[[], Iterable[Any]], skipped: Collection[Module]
) -> dict[Module, Choice]:
    layers = [m for m in model.modules() if is_freezable(m) and "weight_steps" not in m._buffers]
    reasons = {conv: "skipped" if conv in skipped else _obstacle(conv) for conv in layers}
    observers = {conv: _Observer(conv) for conv in layers if not reasons[conv]}
    for method in (_Observer.note_range, _Observer.note_error):
        for conv, observer in observers.items():
            vars(conv)["convolve"] = partial(method, observer)
        calls = 0
        for batch in batches():
            model(batch)
            calls += 1
        if not calls:
            raise ValueError("batches must hold at least one input to calibrate with, got none")
    return {
        conv: observers[conv].choice() if conv in observers else Choice(f"not int8: {reason}")
        for conv, reason in reasons.items()
    }


def _obstacle(conv: Any) -> str:
    weight = conv._parameters.get(conv.weight_name)
    if weight is None or not is_plain(conv) or not is_ours(conv, "weight_and_bias"):
        return "a hook or its own code may change the weight"
    if conv.in_channels // conv.groups < _LEAST_DEPTH:
        return f"under {_LEAST_DEPTH} input channels"
    if weight.numel() // conv.out_channels > _MOST_PRODUCTS:
        return "its sums could overflow"
    return "" if weight.isfinite().all() and weight.any() else "the weight is zero or not finite"


class _Observer:
    """Stands in for a layer's `convolve`. The model goes on with the float result."""

    def __init__(self, conv: Any) -> None:
        self.conv, self.floats = conv, conv.convolve
        self.weight, self.weight_steps = _rounded_weight(conv)
        self.steps: list[float] = []
        self.rows, self.squares = 0, 0.0

    def note_range(self, features: Tensor, map: KernelMap) -> Tensor:
        out: Tensor = self.floats(features, map)
        if step := _best_step(features, map):
            self.steps.append(step)
        return out

    def step(self) -> float:
        """The largest that an input without stray values needs."""
        limit = _STRAY * statistics.median_low(self.steps)
        return max(step for step in self.steps if step <= limit)

    def note_error(self, features: Tensor, map: KernelMap) -> Tensor:
        out: Tensor = self.floats(features, map)
        if self.steps and (needed := _best_step(features, map)):
            conv, step = self.conv, self.step()
            rounded = _kernels.round_to_int8(features, step).float()
            sizes = conv.layout, conv.in_channels, conv.out_channels, conv.groups
            with torch.autocast(features.device.type, enabled=False):
                weight = conv.weight_and_bias()[0].float()
                exact = convolve(features.float(), weight, None, map, *sizes)
                sums = convolve(rounded, self.weight.float(), None, map, *sizes)
            live = (map._table >= 0).any(1) & exact.isfinite().all(1)
            if rows := int(live.sum()):
                noise = sums[live].double() * self.weight_steps * step - exact[live]
                error = _error(noise, exact[live].double(), has_strays=needed > 2 * step)
                self.rows, self.squares = self.rows + rows, self.squares + rows * error**2
        return out

    def choice(self) -> Choice:
        if not self.rows:
            return Choice("not int8: no batch gave it any values")
        if not (error := math.sqrt(self.squares / self.rows)) <= _MAX_ERROR:
            return Choice(f"not int8: the error would be {error:.1%}")
        step = self.weight_steps.new_tensor([self.step()])
        return Choice(f"error {error:.1%}", (self.weight, self.weight_steps, step))


def _best_step(features: Tensor, map: KernelMap) -> float:
    """With the least squared error of rounding and saturating, by a histogram. 0 for no values."""
    used = features.new_zeros(len(features) + 1, dtype=torch.bool)
    used[map._table.flatten()] = True  # not the padding
    sizes = features[used[:-1]].float().abs().nan_to_num(0, 0, 0)
    if not sizes.any():
        return 0
    top = float(sizes.max())
    bins = (sizes[sizes > 0] / top * _BINS).long().clamp(max=_BINS - 1)
    counts = bins.bincount(minlength=_BINS).cpu().double()
    centres = torch.arange(_BINS, dtype=torch.float64, device="cpu") + 0.5
    limits = centres[7::8] + 0.5
    saturation = (centres - limits[:, None]).clamp(min=0).square() @ counts
    errors = saturation + counts.sum() * (limits / 127) ** 2 / 12
    return max(float(limits[errors.argmin()]) / _BINS * top / 127, _TINY)


def _error(noise: Tensor, exact: Tensor, has_strays: bool) -> float:
    """In each channel relative to how the rows differ, since a norm may remove what they share.

    A few large values could hide that all others are lost, so the median row counts too. In a scan
    it is far smaller than the average one, and has about three times the error.
    """
    if has_strays:  # which are meant to saturate, if they reach only a few rows
        kept = noise.norm(dim=1).argsort(stable=True)[: math.ceil(0.95 * len(noise))]
        noise, exact = noise[kept], exact[kept]
    signal = exact - exact.median(0).values
    by_channel = (noise.norm(dim=0) / signal.norm(dim=0)).nan_to_num(0).clamp(max=1)
    by_row = (noise.norm(dim=1).median() / exact.norm(dim=1).median()).nan_to_num(0)
    return float(max(by_channel.square().mean().sqrt(), (by_row / 3).clamp(max=1)))


def _rounded_weight(conv: Any) -> tuple[Tensor, Tensor]:
    """In int8, and each output channel's step."""
    weight, layout, groups = conv.weight_and_bias()[0], conv.layout, conv.groups
    axes = "kg" + layout[1:] if layout[0] == "k" else "g" + layout
    sizes = {"i": conv.in_channels // groups, "o": conv.out_channels // groups, "g": groups}
    values = weight.double().reshape([sizes.get(axis, -1) for axis in axes])
    largest = values.abs().amax((axes.index("k"), axes.index("i")), keepdim=True)
    steps = (largest / 127).float().clamp(min=_TINY)
    return (values / steps).round().to(torch.int8).reshape(weight.shape), steps.flatten()

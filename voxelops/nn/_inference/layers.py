"""Convolutions whose weights are packed once, in floats or in int8."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from voxelops import _kernels
from voxelops._ops.conv import allows_tf32, check_width, operands
from voxelops._ops.maps import KernelMap, checked_features
from voxelops._runtime import checks, torch_private
from voxelops.nn._inference.classes import Frozen, is_plain, original_class
from voxelops.nn._inference.dialects import Dialect, dialect_of

Activation = tuple[float, float, float]
"""The slope below zero, then the least and the greatest result."""
LINEAR: Activation = (1.0, -math.inf, math.inf)

# Raw inputs, such as metres beside intensities, are narrow, and no one step suits them all.
_LEAST_INT8_DEPTH = 8
_MOST_INT8_PRODUCTS = 2**17 - 1


class Fold:
    """A convolution's bias and a normalisation after it, as one scale and bias for each channel."""

    def __init__(self, norm: Any) -> None:
        self.norm = norm
        self.affine = torch.empty(0)

    def derive(self, conv: "FrozenConvolution") -> None:
        norm, device = self.norm, conv._weight.device
        scale = torch.ones(conv.out_channels, dtype=torch.float64, device=device)
        bias = torch.zeros_like(scale) if conv.bias is None else conv.bias.to(scale).flatten()
        if norm is not None:
            scale = (norm.running_var.to(scale) + norm.eps).rsqrt()
            scale = scale if norm.weight is None else scale * norm.weight.to(scale)
            bias = (bias - norm.running_mean.to(scale)) * scale
            bias = bias if norm.bias is None else bias + norm.bias.to(scale)
        if conv._is_int8:
            scale = scale * conv.weight_steps * conv._step
        affine = torch.stack([scale, bias])
        self.affine = affine if conv._weight.dtype == torch.float64 else affine.float()


class Ending(NamedTuple):
    """What one call does besides convolving. A step is that of an int8 tensor, and else None."""

    fold: Fold
    activation: Activation = LINEAR
    residual: Tensor | None = None
    residual_step: float | None = None
    out_step: float | None = None


class FrozenConvolution(Frozen):
    """In int8, the weight counts multiples of each output channel's `weight_steps`, and the input
    is rounded to multiples of `input_step`.
    """

    _derived = ("_folds", "_step", "_reading", "_sources", "_versions")
    _dialect: Dialect
    _reading: tuple[str, int]
    """The weight's layout and groups."""
    run: Callable[..., Any]
    in_channels: int
    out_channels: int
    bias: Tensor | None
    weight_steps: Tensor
    input_step: Tensor
    _like: Tensor
    """Empty. It has the float dtype that the model was last given."""
    _folds: list[Fold]
    _sources: list[Tensor]
    """What the folds and the step were derived from, at these `_versions`."""
    _versions: list[int]
    _step = 1.0

    @classmethod
    def _members(cls, original: type[Module]) -> dict[str, Any]:
        dialect = dialect_of(original)
        if dialect is None:
            raise TypeError(
                f"voxelops cannot run a frozen {original.__module__}.{original.__name__}; "
                "if it is a peer's layer, call voxelops.compat.install() before importing it"
            )
        return {"_dialect": dialect}

    @property
    def _weight(self) -> Tensor:
        weight: Tensor = getattr(self, self.weight_name)
        return weight

    @property
    def _is_int8(self) -> bool:
        return "weight_steps" in self._buffers

    def _derive(self) -> None:
        self._reading = self.layout, self.groups
        if self._is_int8 and not self.input_step.is_meta:
            self._step = float(self.input_step)
        if not self._weight.is_inference():
            # `Module.to` changes a parameter through `.data`.
            torch.autograd.graph.increment_version(self._weight)
        for fold in vars(self).setdefault("_folds", [Fold(None)]):
            fold.derive(self)
        self._note_sources()

    def _note_sources(self) -> None:
        held = [self.bias, *([self.weight_steps, self.input_step] if self._is_int8 else [])]
        for norm in (fold.norm for fold in self._folds if fold.norm is not None):
            held += [norm.weight, norm.bias, norm.running_mean, norm.running_var]
        self._sources = [t for t in held if t is not None and not t.is_inference()]
        self._versions = [t._version for t in self._sources]

    def _follow_edits(self) -> None:
        """Some loaders, such as mmengine's, copy into parameters and call no hook."""
        if torch.compiler.is_compiling():
            return
        if self._versions != [t._version for t in self._sources]:
            self._refresh()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """torch would convert the weight, which ruins it."""
        key, errors = prefix + self.weight_name, rest[-1]
        if (
            isinstance(given := state.get(key), Tensor)
            and given.is_floating_point() == self._is_int8
        ):
            errors.append(
                f"{key} must be {self._weight.dtype}, got {given.dtype}; load float weights into "
                "the original model, and int8 ones into its quantized copy"
            )
        else:
            super()._load_from_state_dict(state, prefix, *rest)

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Any:
        """The steps follow to another device, but keep their precision."""
        exact = [self.weight_steps, self.input_step] if self._is_int8 else []
        return super()._apply(
            lambda t: t.to(fn(t).device) if any(t is kept for kept in exact) else fn(t), recurse
        )

    def _fold(self, norm: Module | None) -> Fold:
        """Every block that holds both layers shares it, so that any of them can refresh it."""
        fold = next((fold for fold in self._folds if fold.norm is norm), None)
        if fold is None:
            self._folds.append(fold := Fold(norm))
        fold.derive(self)
        self._note_sources()
        return fold

    def _out_dtype(self, features: Tensor) -> torch.dtype:
        dtype = self._like.dtype if self._is_int8 else self._weight.dtype
        kind = features.device.type
        if torch_private.is_any_autocast_enabled() and dtype != torch.float64 and kind != "meta":
            return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else dtype
        return dtype

    def convolve(self, features: Tensor, map: KernelMap) -> Tensor:
        self._follow_edits()
        return self._finished(features, map, Ending(self._folds[0]))

    def _finished(
        self, features: Tensor, map: KernelMap, ending: Ending, rounded: bool = False
    ) -> Tensor:
        """`rounded` features are multiples of `input_step` already."""
        if not rounded:
            features = checked_features(features, map)
        fold, activation, residual, residual_step, out_step = ending
        layout, groups = self._reading
        if not self._is_int8:
            sizes = self.in_channels, self.out_channels, groups
            features, weight, _, groups = operands(features, self._weight, None, *sizes)
            reading = map._table, layout, groups, activation, allows_tf32(features)
            return _kernels.frozen_conv(features, weight, fold.affine, residual, *reading)
        check_width(features, self.in_channels)
        checks.same_rows("features", features, map._inputs, "the map's input")
        if not rounded:
            features = _kernels.round_to_int8(features.detach(), self._step)
        like = self._like.to(self._out_dtype(features)) if out_step is None else features
        return _kernels.int8_conv(
            *(features, self._weight, fold.affine, residual),
            *(map._table, layout, groups, activation),
            *(like, residual_step or 1.0, out_step or 1.0),
        )

    def extra_repr(self) -> str:
        return ", ".join(
            filter(None, [super().extra_repr(), "int8" if self._is_int8 else "frozen"])
        )


def freezable(module: Module) -> Dialect | None:
    """Hooks, parametrisations and another `forward` may all change the weight as they run."""
    dialect = dialect_of(original_class(module))
    if dialect is None or not is_plain(module) or module.weight_name not in module._parameters:
        return None
    return dialect if "bias" in module._parameters or module.bias is None else None


def freeze_convolution(conv: Any, dialect: Dialect, largest_input: float | None) -> None:
    weight = conv._parameters[conv.weight_name]
    weight.data = weight.contiguous()
    terms = weight.numel() // conv.out_channels
    deep = conv.in_channels // conv.groups >= _LEAST_INT8_DEPTH
    if largest_input and deep and terms <= _MOST_INT8_PRODUCTS and weight.isfinite().all():
        _round_weight(conv, dialect, largest_input)
    FrozenConvolution._take(conv)


def _round_weight(conv: Any, dialect: Dialect, largest_input: float) -> None:
    weight = conv._parameters.pop(conv.weight_name)
    layout, groups = conv.layout, conv.groups
    axes = "kg" + layout[1:] if layout[0] == "k" else "g" + layout
    sizes = {"i": conv.in_channels // groups, "o": conv.out_channels // groups, "g": groups}
    values = weight.double().view([sizes.get(axis, -1) for axis in axes])
    least = torch.finfo(torch.float32).tiny
    largest = values.abs().amax((axes.index("k"), axes.index("i")), keepdim=True)
    steps = (largest / 127).float().clamp(min=least)
    conv.register_buffer(
        conv.weight_name, (values / steps).round().to(torch.int8).view(weight.shape)
    )
    conv.register_buffer("weight_steps", steps.flatten())
    conv.register_buffer("input_step", steps.new_tensor(max(largest_input / 127, least)))
    conv.register_buffer("_like", weight.new_empty(0), persistent=False)

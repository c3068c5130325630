"""Frozen convolutions. They keep no copies: each call reads the layers' own tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from voxelops import _kernels
from voxelops._ops.conv import allows_tf32, check_width, is_usual, operands
from voxelops._ops.maps import KernelMap, checked_features
from voxelops._runtime import torch_private
from voxelops.inference.classes import Frozen
from voxelops.inference.int8_weight import Int8Weight, check_rounded
from voxelops.sparse import SparseConvBase
from voxelops.sparse.conv import AXES
from voxelops.sparse.plain import is_ours

Activation = tuple[float, float, float]
"""The slope below zero, then the least and the greatest result."""
LINEAR: Activation = (1.0, -math.inf, math.inf)
_STEPS = ("weight_steps", "input_step")


@dataclass(slots=True)
class _View:
    """A weight as the kernels take it. It shares the weight's memory, and so shows every edit."""

    of: tuple[Any, ...]
    """The weight's shape, strides and dtype, and the layer's groups."""
    stored: Tensor
    layout: str


class FrozenConvolution(Frozen, SparseConvBase):
    """In int8, the weight counts multiples of each output channel's `weight_steps`, and the input
    is rounded to multiples of `input_step`.
    """

    _buffers: dict[str, Any]
    _frozen_note = ""
    """Its error in int8, or why it stayed in floats."""
    _frozen_view: _View | None = None

    @property
    def is_int8(self) -> bool:
        return "weight_steps" in self._buffers

    def extra_repr(self) -> str:
        kind = "int8" if self.is_int8 else "frozen"
        return ", ".join(filter(None, [super().extra_repr(), kind, self._frozen_note]))

    def out_dtype(self, kind: str) -> torch.dtype:
        """On that kind of device. `_like` is empty, and follows `half` and `to`."""
        dtype = (self._buffers["_like"] if self.is_int8 else self.weight_and_bias()[0]).dtype
        if torch_private.is_any_autocast_enabled() and dtype != torch.float64 and kind != "meta":
            return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else dtype
        return dtype

    def convolve(
        self,
        features: Tensor,
        map: KernelMap,
        norm: Any = None,
        rounded: bool = False,
        activation: Activation = LINEAR,
        residual: Tensor | None = None,
        residual_step: Tensor | None = None,
        out_step: Tensor | None = None,
    ) -> Tensor:
        """Then the norm, the residual and the activation. The steps are those of int8 tensors.

        `rounded` features are int8 multiples of `input_step` already.
        """
        (weight, bias), groups, buffers = self.weight_and_bias(), self.groups, self._buffers
        statistics, eps = (None, None, None, None), 0.0
        if norm is not None:  # as attributes, these are only found after a failed lookup
            kept, learnt, eps = norm._buffers, norm._parameters, norm.eps
            statistics = kept["running_mean"], kept["running_var"], learnt["weight"], learnt["bias"]
        if "weight_steps" not in buffers:
            if groups != 1 or not is_usual(features, weight, None, map, self.in_channels):
                sizes = self.in_channels, self.out_channels, groups
                features = checked_features(features, map)
                features, weight, _, groups = operands(features, weight, None, *sizes)
            view = self._kept_view(weight)
            weight, layout = (view.stored, view.layout) if view else self._as_stored(weight)
            return _kernels.fused_conv(
                features, weight, self.out_channels, bias, *statistics, eps, residual,
                map._table, layout, groups, activation, allows_tf32(features, self.wants_tf32),
                False,
            )  # fmt: skip
        if not rounded:
            features = checked_features(features, map)
        check_width(features, self.in_channels)
        view = self._kept_view(weight)
        weight, layout = (view.stored, view.layout) if view else self._as_stored(weight)
        if view is None:
            check_rounded(weight)
        like = buffers["_like"]
        if out_step is not None and not _is_differentiated(features, bias, residual, *statistics):
            like = weight
        elif torch_private.is_any_autocast_enabled():
            like = like.to(self.out_dtype(features.device.type))
        return _kernels.fused_int8_conv(
            features, weight, buffers["weight_steps"], buffers["input_step"], bias, *statistics,
            eps, residual, residual_step, map._table, layout, groups, activation, like, out_step,
            False,
        )  # fmt: skip

    def _kept_view(self, weight: Tensor) -> _View | None:
        """Saves making one in each call. None if torch has to see where the operand comes from."""
        if torch.compiler.is_compiling() or type(weight) not in (Parameter, Int8Weight):
            return None
        if torch_private.dispatch_modes() or torch_private.is_transforming():
            return None
        with torch_private.without_subclasses():
            if weight.requires_grad or weight.is_meta:
                return None
            view, of = self._frozen_view, (weight.shape, weight.stride(), weight.dtype, self.groups)
            if view is None or view.stored.data_ptr() != weight.data_ptr() or view.of != of:
                if self.is_int8:
                    check_rounded(weight.data)
                view = self._frozen_view = _View(of, *self._as_stored(weight.data))
        return view

    def _frozen_prepare(self) -> None:
        """Lays the weight out as the kernels read it. Its shape stays, as with `channels_last`."""
        self._frozen_view = None
        if self.weight_name in self._buffers:  # as it was once pickled
            self._set_weight(self._buffers.pop(self.weight_name))
            self._buffers["input_step"] = self._buffers["input_step"].view(1)
        if (weight := self._parameters.get(self.weight_name)) is not None:
            if self.is_int8 and type(weight) in (Tensor, Parameter):
                weight = self._parameters[self.weight_name] = Int8Weight(weight.data, False)
            stored, target = self._as_stored(
                weight, "koi" if self.is_int8 or weight.is_cuda else "kio"
            )
            if stored is not weight and not stored.is_contiguous():
                weight.data = stored.contiguous().permute(AXES[target, self.layout, weight.ndim])

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_frozen_view": None}  # type: ignore[no-untyped-call, no-any-return]

    def _set_weight(self, weight: Tensor, *steps: Tensor) -> None:
        """With steps the layer becomes int8. A parameter, so that torch refuses float updates."""
        old = self._parameters.pop(self.weight_name, None)
        self.register_parameter(self.weight_name, Parameter(weight, requires_grad=False))
        if steps and old is not None:
            self._buffers.update(zip(_STEPS, steps, strict=True))
            self.register_buffer("_like", old.new_empty(0), persistent=False)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Takes on the stored kind, since another calibration may have chosen other layers."""
        given, weight = state.get(prefix + self.weight_name), self.weight_and_bias()[0]
        if isinstance(given, Tensor) and given.shape == weight.shape:
            if given.is_floating_point() and self.is_int8:
                like, *_ = [self._buffers.pop(name) for name in ("_like", *_STEPS)]
                self._set_weight(weight.to(like.dtype))
                self._frozen_note = ""
            elif given.dtype is torch.int8 and not self.is_int8:
                if not all(prefix + name in state for name in _STEPS):
                    raise ValueError(f"the int8 {prefix}{self.weight_name} needs its {_STEPS}")
                steps = weight.new_ones(self.out_channels).float(), weight.new_ones(1).float()
                self._set_weight(weight.to(torch.int8), *steps)
                self._frozen_note = ""
            self._frozen_prepare()
        if isinstance(step := state.get(prefix + "input_step"), Tensor):
            state = {**state, prefix + "input_step": step.reshape(-1)}  # it once had no axis
        super()._load_from_state_dict(state, prefix, *rest)

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> Any:
        """The steps follow to another device, but keep their precision."""
        exact = [self._buffers[name] for name in _STEPS if self.is_int8]

        def convert(t: Tensor) -> Any:
            return fn(t.view(torch.int32)).view(t.dtype) if any(t is e for e in exact) else fn(t)

        super()._apply(convert, recurse)  # type: ignore[no-untyped-call]
        self._frozen_prepare()
        return self


def _is_differentiated(*tensors: Tensor | None) -> bool:
    """An int8 result would end autograd's graph in silence, where a float one refuses."""
    needed = torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
    return needed or torch_private.in_forward_mode()


def is_freezable(module: Module) -> bool:
    return isinstance(module, SparseConvBase) and is_ours(module, "forward", "convolve")

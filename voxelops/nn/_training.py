"""In training, the containers run a convolution, batch norm, residual sum and ReLU as one op.

They look at their layers afresh in each call, and call any layer that is not plain as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Identity, LeakyReLU, Linear, Module, Parameter, ReLU, Sequential

from voxelops._ops.conv import allows_tf32, is_usual, operands
from voxelops._ops.maps import KernelMap, checked_features
from voxelops._ops.norm import Recipe, normalized_conv
from voxelops._runtime import torch_private
from voxelops.sparse import OnChild, SparseConvBase, SparseFeatures, SparseTensor, takes_sparse
from voxelops.sparse.modules import checked_input, run_layers
from voxelops.sparse.plain import home, is_ours, is_plain, torch_class

Parts = tuple[list[Any], list[Any]]

_CONTAINERS = "voxelops.nn._base"
_ON_CHILD, _CONVOLVE = OnChild.forward, SparseConvBase.convolve


@dataclass(slots=True)
class Value:
    """Its recipe is dropped once another's code has seen it, and could have changed it."""

    x: Any
    recipe: Recipe = ()


def fuses(container: Module, x: Any) -> bool:
    """A compiler fuses for itself, and transforms and global hooks need the layers one by one."""
    return (
        container.training
        and not torch.compiler.is_compiling()
        and isinstance(x, SparseFeatures)
        and x.status is None
        and not (torch_private.is_transforming() or torch_private.in_forward_mode())
        and not (torch_private.has_global_hooks() or torch_private.is_jit_tracing())
    )


def run_sequence(layers: Sequence[Any], value: Value, in_place: bool = False) -> Value:
    """`run_layers`, for layers that are `unnested`."""
    at = done = 0
    while at < len(layers):
        layer, after = layers[at], layers[at + 1 : at + 3]
        is_unit = bool(after) and _is_conv(layer) and _norm(after[0]) is not None
        is_block = _is_container(layer, "Residual")
        parts = residual_parts([layer.body], layer.shortcut) if is_block else None
        if not (is_unit or parts):
            at += 1
            continue
        value = _run_plainly(layers[done:at], value, in_place)
        activation = [one for one in after[is_unit:][:1] if _slope(one) != 1]
        if parts:
            checked_input(value.x, SparseTensor, layer)
            value = run_residual(parts, value, activation)
        else:
            value = _Unit(layer, after[0], value).run(activation)
        at = done = at + 1 + is_unit + len(activation)
    return _run_plainly(layers[done:], value, in_place)


def _run_plainly(layers: Sequence[Any], value: Value, in_place: bool = False) -> Value:
    if not layers:
        return value
    value.recipe = ()
    return Value(run_layers(layers, value.x, in_place))


def residual_parts(layers: Sequence[Module], skip: Module | None) -> Parts | None:
    """The layers of a body and of its shortcut, if the sum can join the body's last norm."""
    body, shortcut = unnested(layers), [] if skip is None else unnested([skip])
    if len(body) < 2 or not _is_conv(body[-2]) or (norm := _norm(body[-1])) is None:
        return None
    # The shortcut runs before the body's end, and so must leave that end's input and norm alone.
    for layer in shortcut:
        is_other_norm = _norm(layer) not in (None, norm)
        if not (is_other_norm or _is_conv(layer) or _is(layer, (Linear, Identity))):
            return None
    return body, shortcut


def run_residual(parts: Parts, value: Value, activation: Sequence[Module] = ()) -> Value:
    """With the activation after the sum, if there is one."""
    (*body, conv, norm), shortcut = parts
    unit = _Unit(conv, norm, run_sequence(body, value))
    return unit.run(activation, run_sequence(shortcut, value))


class _Unit:
    """A convolution whose sites are known and whose products are still to come, and its norm."""

    def __init__(self, conv: Any, norm_layer: Module, value: Value) -> None:
        self.conv, self.norm_layer, self.value = conv, norm_layer, value
        self.y = conv.run(value.x, self._postpone)

    def _postpone(self, features: Tensor, map: KernelMap) -> Tensor:
        conv = self.conv
        weight, bias = conv.weight_and_bias()
        weight, self.layout = conv._as_stored(weight)
        self.features, self.map = features, map
        self.operands = features, weight, bias, conv.groups
        if conv.groups != 1 or not is_usual(features, weight, bias, map, conv.in_channels):
            sizes = conv.in_channels, conv.out_channels, conv.groups
            self.operands = operands(checked_features(features, map), weight, bias, *sizes)
        rows = map._table.shape[0]
        self.placeholder = self.operands[0].new_empty(()).expand(rows, conv.out_channels)
        return self.placeholder

    def run(self, activation: Sequence[Module], skipped: Value | None = None) -> Value:
        """`activation` holds one layer or none."""
        conv, y, like, norm = self.conv, self.y, self.placeholder, _norm(self.norm_layer)
        # Duplicate sites are copied out after the convolution, and then count twice in the norm.
        if y._features is not like:
            y = _run_plainly([conv, self.norm_layer], self.value).x
        elif y.status is not None or not _suits(norm, like):
            y = y.with_features(conv.convolve(self.features, self.map))
            y = run_layers([self.norm_layer], y)
        elif skipped is None or self._lines_up(skipped.x):
            is_same = self.operands[0] is self.value.x._features
            recipes = self.value.recipe if is_same else (), skipped.recipe if skipped else ()
            slope = _slope(*activation)
            out, recipe = normalized_conv(
                self.operands, self.map, conv.out_channels, self.layout,
                allows_tf32(like, conv.wants_tf32), norm,
                skipped.x._features if skipped else None, slope, recipes,
            )  # fmt: skip
            value = Value(y.with_features(out), recipe)
            return _run_plainly(activation if slope == 1 else (), value)
        else:
            y = self.run(()).x
        return Value(run_layers(activation, y if skipped is None else y + skipped.x))

    def _lines_up(self, other: Any) -> bool:
        if type(other) is not type(self.y) or other.status is not None:
            return False
        added, like = other._features, self.placeholder
        is_alike = (added.shape, added.dtype, added.device) == (like.shape, like.dtype, like.device)
        return is_alike and type(added) is Tensor and other.lines_up(self.map, True)


def unnested(layers: Any, in_place: bool = False) -> list[Any]:
    """With the layers of each plain sequence in its place."""
    flat = []
    for layer in layers:
        if _is_container(layer, "SparseSequential") and layer.writes_features == in_place:
            flat += unnested(layer._modules.values(), in_place)
        elif type(layer) is Sequential and _is(layer, Sequential) and all(map(takes_sparse, layer)):
            flat += unnested(layer, in_place)
        else:
            flat.append(layer)
    return flat


def _is_plain(layer: Module) -> bool:
    return is_plain(layer) and not torch_private.is_wrapped(layer)


def _is_container(layer: Module, name: str) -> bool:
    forward = type(layer).forward
    is_named = getattr(forward, "__qualname__", "") == f"{name}.forward"
    return is_named and home(forward) == _CONTAINERS and layer.training and _is_plain(layer)


def _is_conv(layer: Module) -> bool:
    if not isinstance(layer, SparseConvBase) or type(layer).convolve is not _CONVOLVE:
        return False
    return _is_plain(layer) and is_ours(layer, "forward", "run")


def _is(layer: Any, kind: Any) -> Any:
    """The torch layer of that kind which this one comes down to, or None."""
    if type(layer).forward is _ON_CHILD and _is_plain(layer):
        layer = getattr(layer, layer.child_name)
    is_it = isinstance(layer, kind) and torch_class(layer) and not torch_private.is_wrapped(layer)
    return layer if is_it else None


def _norm(layer: Module) -> Any:
    norm = _is(layer, BatchNorm1d)
    return norm if norm is not None and norm.training else None


def _slope(layer: Module | None = None) -> float:
    """Below zero, of an activation that can be fused; else 1."""
    if layer is None:
        return 1
    if _is(layer, ReLU) is not None:
        return 0
    leaky = _is(layer, LeakyReLU)
    return leaky.negative_slope if leaky is not None and leaky.negative_slope >= 0 else 1


def _suits(norm: Any, like: Tensor) -> bool:
    """Whether torch would take such features. Where it would not, it gets to say why."""
    tensors = norm.weight, norm.bias, norm.running_mean, norm.running_var
    if like.shape[0] < 2 or like.is_meta or type(like) is not Tensor or not norm.eps > 0:
        return False
    if (norm.running_mean is None) != (norm.running_var is None):
        return False
    kinds = {
        (type(t) in (Tensor, Parameter) and t.is_contiguous(), t.shape, t.device, t.dtype)
        for t in tensors
        if t is not None
    }
    dtypes = like.dtype, torch.promote_types(like.dtype, torch.float32)
    return any(kinds <= {(True, like.shape[1:], like.device, dtype)} for dtype in dtypes)

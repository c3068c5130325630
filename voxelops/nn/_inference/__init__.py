"""Inference copies of models.

A frozen model keeps the original's tree, and each module in it, called alone, still computes what
it did. What changes is that convolutions keep their weights packed (`layers`), and that a block
whose `forward` can be read (`tracing`) runs a shorter list of steps in its place (`fusion`).
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from voxelops.nn._inference.blocks import freeze_block
from voxelops.nn._inference.layers import freezable, freeze_convolution


def freeze(model: Module) -> Module:
    """A copy of `model` for inference, in eval mode, with the same inputs and outputs.

    Its sparse convolutions pack their weights once, and take in the batch normalisation, residual
    sum and activation that follow them. Printing the copy shows what was folded. It has no
    gradients.
    """
    return _frozen(_copied(model), {})


def quantize(model: Module, batches: Iterable[Any]) -> Module:
    """`freeze`, with int8 weights and activations in the sparse convolutions.

    `model(batch)` is called for each of `batches`, to find the range of each convolution's input.
    Those that no batch reaches, and those with under 8 inputs for each output, stay as they are.
    """
    if isinstance(batches, Tensor) or not (
        isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
    ):
        raise TypeError(
            f"batches must be a list or iterable of inputs, got {type(batches).__name__}"
        )
    model = _copied(model)
    dialects = {layer: dialect for layer in model.modules() if (dialect := freezable(layer))}
    ranges: dict[Module, float] = {}

    def observe(layer: Module, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        x, dialect = args[0] if args else named.get("x", named.get("input")), dialects[layer]
        if isinstance(x, dialect.tensor):
            ranges[layer] = max(ranges.get(layer, 0), _largest(x.live_features()))

    hooks = [layer.register_forward_pre_hook(observe, with_kwargs=True) for layer in dialects]
    calls = 0
    with torch.no_grad():
        for batch in batches:
            model(batch)
            calls += 1
    if not calls:
        raise ValueError("batches must hold at least one input to calibrate with, got none")
    for hook in hooks:
        hook.remove()
    return _frozen(model, ranges)


def _largest(values: Tensor) -> float:
    """The greatest finite magnitude."""
    return float(values.abs().nan_to_num(0, 0, 0).max()) if values.numel() else 0


def _copied(model: Module) -> Module:
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    # Inference tensors have no version counter, which packed weights need.
    with torch.inference_mode(False):
        # Results that modules kept from a training step cannot be copied with their graph.
        kept = (value for module in model.modules() for value in vars(module).values())
        memo = {id(t): t.detach().clone() for t in kept if isinstance(t, Tensor) and not t.is_leaf}
        model = copy.deepcopy(model, memo).eval().requires_grad_(False)
    model.zero_grad()
    return model


def _frozen(model: Module, ranges: Mapping[Module, float]) -> Module:
    with torch.inference_mode(False):
        for module in model.modules():
            if dialect := freezable(module):
                freeze_convolution(module, dialect, ranges.get(module))
        for module in model.modules():
            freeze_block(module)
    return model

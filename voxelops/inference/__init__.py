"""Inference copies of models.

A frozen model keeps the original's tree and tensors, and each module in it, called alone, still
computes what it did. A block whose `forward` can be traced (`tracing`) runs fewer nodes in its
place (`fusion`), for as long as all that the trace relied on still holds (`guards`).
"""

import copy
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import Module
from torch.overrides import TorchFunctionMode

from voxelops.inference import calibration
from voxelops.inference.blocks import freeze_in_place

T = TypeVar("T")


def freeze(model: Module) -> Module:
    """A copy of `model` for inference, in eval mode, with the same inputs and outputs.

    Its sparse convolutions take in the batch normalisation, residual sum and activation that follow
    them, and read those layers' tensors in each call. It has no gradients. Printing it shows what
    was folded, and why a block was left alone.
    """
    with torch.inference_mode(False), torch.no_grad():
        return freeze_in_place(_for_inference(model), {})


def quantize(model: Module, batches: Iterable[Any], *, skip: Collection[str] = ()) -> Module:
    """`freeze`, with int8 weights and activations in the sparse convolutions that they do not hurt.

    Args:
        model: Is left as it is.
        batches: A few typical inputs. `model(batch)` runs twice for each: to choose each layer's
            input step, and to measure its error. Printing the result shows the errors.
        skip: Names of layers or blocks to leave in floats, as `named_modules` gives them.
    """
    if isinstance(batches, Tensor) or not (
        isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
    ):
        raise TypeError(
            f"batches must be a list or iterable of inputs, got {type(batches).__name__}"
        )
    if isinstance(skip, str):
        raise TypeError(f"skip must be a list of names, got the string {skip!r}")
    with torch.inference_mode(False), torch.no_grad():
        model, skip = _for_inference(model), list(skip)
        named = dict(model.named_modules(remove_duplicate=False))
        if unknown := [name for name in skip if name not in named]:
            raise ValueError(f"skip must name layers of the model, got {unknown}")
        # An iterator gives each batch only once, and may reuse its buffers.
        kept = [*map(_copied, batches)] if isinstance(batches, Iterator) else batches
        # A model may change its input and keep what it has seen, so copies of both are run.
        trial = _copied(model)
        skipped = {inner for name in skip for inner in trial.get_submodule(name).modules()}
        found = calibration.calibrate(trial, lambda: map(_copied, kept), skipped)
        twins = dict(zip(trial.modules(), model.modules(), strict=True))
        return freeze_in_place(model, {twins[conv]: choice for conv, choice in found.items()})


def _for_inference(model: Module) -> Module:
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    model = _copied(model)
    model.eval().requires_grad_(False).zero_grad()
    return model


def _copied(value: T) -> T:
    with _Detaching():
        return copy.deepcopy(value)


class _Detaching(TorchFunctionMode):
    """Lets `deepcopy` past the results that a module has kept from a training step."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})

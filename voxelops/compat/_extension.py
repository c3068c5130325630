"""For drop-ins of compiled modules, whose callers allocate the results and pass them in."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])


class Functions(dict[str, Callable[..., Any]]):
    """A compiled module's functions by name. They record no gradients."""

    def add(self, function: F) -> F:
        self[function.__name__] = torch.no_grad()(function)
        return function


def gradients(forward: Callable[..., Any], grad: Any, *at: Tensor) -> tuple[Tensor, ...]:
    """The peers keep nothing of ours between forward and backward, so the forward runs again."""
    with torch.enable_grad():
        leaves = [value.detach().requires_grad_() for value in at]
        return torch.autograd.grad(forward(*leaves), leaves, grad)


def tensors(arguments: Sequence[Any]) -> list[Tensor]:
    """Without the sizes among them, which follow from these."""
    return [x for x in arguments if isinstance(x, Tensor) and x.ndim]


def filling(function: Callable[..., Any], results: int = 1) -> Callable[..., None]:
    """The compiled form of a function of tensors: it takes those, then the tensors to fill."""

    @torch.no_grad()
    def fill(*arguments: Any, **_sizes: int) -> None:
        given = tensors(arguments)
        found = function(*given[:-results])
        for out, values in zip(given[-results:], found if results > 1 else [found], strict=True):
            out.copy_(values)

    return fill


def adding_gradient(linear: Callable[..., Tensor]) -> Callable[..., None]:
    """The compiled backward of `linear(x, *operands)`: it takes `grad, *operands, total`."""

    @torch.no_grad()
    def add(*arguments: Any, **_sizes: int) -> None:
        grad, *operands, total = tensors(arguments)
        # The gradient is the same everywhere, so `total` can stand for the input.
        total.add_(gradients(lambda x: linear(x, *operands), grad, total)[0])

    return add


class Applied:
    """Stands for a peer's `autograd.Function`, where a function of native ops has the gradient."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.apply = function

"""For drop-ins of compiled modules, whose callers allocate the results and pass them in."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

F = TypeVar("F", bound=Callable[..., Any])


class Functions(dict[str, Callable[..., Any]]):
    """A compiled module's functions by name. They record no gradients."""

    def add(self, function: F) -> F:
        self[function.__name__] = torch.no_grad()(function)
        return function


def unsupported(name: str) -> Callable[..., NoReturn]:
    """For a peer's function that programs import without calling."""

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"voxelops does not have {name}")

    return refuse


def gradients(forward: Callable[..., Any], grad: Any, *at: Tensor) -> tuple[Tensor, ...]:
    """The peers keep nothing of ours between forward and backward, so the forward runs again."""
    with torch.enable_grad():
        leaves = [value.detach().requires_grad_() for value in at]
        return torch.autograd.grad(forward(*leaves), leaves, grad)


def add_gradient(total: Tensor, linear: Callable[[Tensor], Tensor], grad: Tensor) -> None:
    """A linear function's gradient is the same everywhere, so `total` can stand for its input."""
    total.add_(gradients(linear, grad, total)[0])


class Applied:
    """Stands for a peer's `autograd.Function`, where a function of native ops has the gradient."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.apply = function

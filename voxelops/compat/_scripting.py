"""For the peers whose functions TorchScript can compile."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from voxelops._runtime import torch_private

F = TypeVar("F", bound=Callable[..., Any])

_library = torch.library.Library("voxelops_compat", "FRAGMENT")


def scriptable(function: F) -> F:
    """A script calls this function as an operator, and does not compile it.

    Saved scripts store the function's name and signature.
    """
    name, schema = function.__name__, torch.library.infer_schema(function, mutates_args=())
    _library.define(name + schema, alias_analysis="CONSERVATIVE")  # some draw random numbers
    _library.impl(name, function, "CompositeImplicitAutograd")
    torch_private.register_builtin(function, f"{_library.ns}::{name}")
    return function

"""Gives an installed flash_attn, whose kernels are CUDA's, a way to run on the CPU."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor

from voxelops.compat import flash_attn


def _by_device(theirs: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        on_cpu = all(x.is_cpu for x in (*args, *kwargs.values()) if isinstance(x, Tensor))
        return (ours if on_cpu else theirs)(*args, **kwargs)

    return call


def ours_on_the_cpu(module: Any) -> None:
    for name in vars(module).keys() & flash_attn.__all__:
        if callable(theirs := getattr(module, name)):
            setattr(module, name, _by_device(theirs, getattr(flash_attn, name)))

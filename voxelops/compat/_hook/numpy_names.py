"""Puts back the names that NumPy has removed, and that the zoos and their forks still use."""

from typing import Any

import numpy as np


def _in1d(ar1: Any, *args: Any, **kwargs: Any) -> Any:
    return np.isin(np.ravel(ar1), *args, **kwargs)


def activate() -> None:
    names = {"bool": bool, "float": float, "in1d": _in1d, "int": int, "long": int, "object": object}
    for name, value in names.items():
        vars(np).setdefault(name, value)

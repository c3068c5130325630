"""Lets `torch.load` read the NumPy numbers and arrays that training scripts save beside weights.

Since 2.6 torch refuses them, and `weights_only=False` would run whatever a file asks for. NumPy's
own constructors can make arrays of Python objects from raw bytes, so a file gets those below.
"""

import argparse
import pickle
import re
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray


def _dtype(code: Any, *_flags: Any) -> "np.dtype[Any]":
    plain = isinstance(code, str) and re.fullmatch(r"[biufcSU]\d+", code)
    if not plain and np.dtype not in torch.serialization.get_safe_globals():
        raise pickle.UnpicklingError(f"NumPy's dtype {code!r} holds more than numbers or text")
    dtype: np.dtype[Any] = np.dtype(code, copy=True)
    return dtype


def _scalar(dtype: "np.dtype[Any]", data: bytes) -> Any:
    """`frombuffer` refuses Python objects."""
    return np.frombuffer(data, dtype)[0] if data else dtype.type()


def _empty_array(kind: Any, *_shape_and_dtype: Any) -> NDArray[Any]:
    """The file then sets its state, which NumPy checks. A subclass is one that the user allowed."""
    array: NDArray[Any] = np.empty(0, np.int8)
    return array.view(kind) if isinstance(kind, type) and issubclass(kind, np.ndarray) else array


def allow(types: dict[str, Any]) -> None:
    """Tell `torch.load` what each of these names in a file stands for."""
    if torch.__version__ >= "2.6":  # 2.5 loads everything by default, and takes no names
        torch.serialization.add_safe_globals([(value, name) for name, value in types.items()])


def activate() -> None:
    allow({"builtins.bytes": bytes, "numpy.dtype": _dtype, "numpy.ndarray": _empty_array})
    allow({"argparse.Namespace": argparse.Namespace})  # a script's options: attributes, no code
    for module in ("numpy.core.multiarray", "numpy._core.multiarray"):
        allow({f"{module}.scalar": _scalar, f"{module}._reconstruct": _empty_array})
    # torch sets the state of listed types only. A name in a file ends at a line break, so no file
    # can call these.
    kinds = [np.ndarray, *(type(np.dtype(code)) for code in "?bBhHiIlLqQefdFDSU")]
    allow({f"\n{kind}": kind for kind in kinds})

"""Which of torch's functions work across the rows of a `Padded` tensor."""

# ruff: noqa: SIM905

from typing import Any

import torch
from torch import Tensor

from voxelops._runtime.promises import is_known

# These work along a `dim`, which is their second argument or their third.
_DIM_SECOND = """amax amin argmax argmin argsort count_nonzero cummax cummin cumprod cumsum
    logcumsumexp logsumexp max mean median min nanmean nansum prod sort std std_mean sum var
    var_mean""".split()
_DIM_THIRD = "diff kthvalue linalg_norm linalg_vector_norm norm normalize quantile topk".split()
# These work on a matrix in the last two axes, and their result has its rows.
_MATRIX = "linalg_matrix_rank linalg_pinv pinverse".split()


def _argument(args: Any, kwargs: Any, at: int, name: str) -> Any:
    return args[at] if at < len(args) else kwargs.get(name)


def is_along(x: Any, args: Any, kwargs: Any, at: int, default: Any) -> bool:
    dim = _argument(args, kwargs, at, "axis" if "axis" in kwargs else "dim")
    dim = default if dim is None else dim
    dims = dim if isinstance(dim, (list, tuple)) else [dim]
    return any(type(one) is int and one % x.ndim in padded_axes(x) for one in dims)


def row_axes(x: Any, other: Tensor) -> list[int]:
    return [at for at, size in enumerate(other.shape) if is_known(size == x.shape[x.row_axis])]


def padded_axes(x: Any) -> list[int]:
    return row_axes(x, x) if x.is_pairs else [x.row_axis]


def mixes(name: str, x: Any, args: Any, kwargs: Any) -> bool:
    """Whether the function works across the rows of `x`, whatever shape its result has."""
    from_end, every = x.ndim - padded_axes(x)[-1], list(range(x.ndim))
    if name in ("log_softmax", "softmax", "softmin"):
        return is_along(x, args, kwargs, 1, 0 if x.ndim in (1, 3) else 1)
    if name in _DIM_SECOND or name in _DIM_THIRD:
        return is_along(x, args, kwargs, 1 if name in _DIM_SECOND else 2, -1)
    if name.startswith("fft_") and not name.endswith("shift"):
        return is_along(x, args, kwargs, 2, {"2": [-2, -1], "n": every}.get(name[-1], -1))
    if name == "gradient":
        return is_along(x, args, kwargs, 1, every)
    if name == "renorm":
        return not is_along(x, args, kwargs, 2, 0)
    if name in ("msort", "local_response_norm"):
        return bool(x.row_axis == (0 if name == "msort" else 1))
    if name in _MATRIX:
        return bool(from_end <= 2)
    if name[-2:] in ("1d", "2d", "3d") and from_end <= int(name[-2]):
        return bool(_window(name, args, kwargs, from_end) != 1)
    if name in ("bucketize", "searchsorted"):
        at, edges = (1, "boundaries") if name == "bucketize" else (0, "sorted_sequence")
        return from_end == 1 and x is _argument(args, kwargs, at, edges)
    if name == "batch_norm":
        return bool(_argument(args, kwargs, 5, "training"))
    if name in ("group_norm", "instance_norm"):
        return bool(x.row_axis >= (1 if name == "group_norm" else 2))
    if name in ("layer_norm", "rms_norm"):
        return bool(from_end <= len(_argument(args, kwargs, 1, "normalized_shape")))
    if name in ("matmul", "mm", "bmm"):
        return bool(x.ndim - (1 if x is args[0] else min(x.ndim, 2)) in padded_axes(x))
    if name == "einsum" and isinstance(args[0], str):
        return _sums_rows(args[0], args[1] if isinstance(args[1], (list, tuple)) else args[1:], x)
    if "attention" in name:
        return x is _argument(args, kwargs, 1, "key")
    if name == "getitem":
        return x is not args[0] and x.dtype is torch.bool
    return name.startswith("unique")


def _sums_rows(equation: str, operands: Any, x: Any) -> bool:
    """Whether the result of an `einsum` lacks a letter that stands for the rows of `x`."""
    given, arrow, kept = equation.replace(" ", "").partition("->")
    if not arrow:
        kept = "." + "".join([letter for letter in given if given.count(letter) == 1])
    for term, operand in zip(given.split(","), operands, strict=True):
        letters = term.replace("...", "." * (operand.ndim - len(term) + 3))
        if operand is x and any(letters[at : at + 1] not in kept for at in padded_axes(x)):
            return True
    return False


def _window(name: str, args: Any, kwargs: Any, from_end: int) -> Any:
    """How many entries along that axis a convolution or a pooling takes for one result."""
    if name.startswith("conv"):
        return _argument(args, kwargs, 1, "weight").shape[-from_end]
    if not name.startswith(("avg_pool", "lp_pool", "max_pool")):
        return 1
    size = _argument(args, kwargs, 2 if name.startswith("lp") else 1, "kernel_size")
    return size[-min(from_end, len(size))] if isinstance(size, (list, tuple)) else size

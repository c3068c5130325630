"""The features of a tensor with a capacity, as callers get them."""

# ruff: noqa: SIM905

import functools
from typing import Any

import torch
from torch import Tensor

from voxelops._runtime import torch_private
from voxelops._runtime.promises import is_known
from voxelops.sparse.mixing import is_along, mixes, padded_axes, row_axes

_BATCH_STATISTICS = (
    "a tensor with a capacity needs batch norms in eval mode with running statistics, since its "
    "padding would enter those of the batch"
)
_MIXED = (
    " works across the rows of a tensor with a capacity, and its padding would enter the result. "
    "Use x.trimmed() or global pooling, or select the rows where x.coords[:, 0] >= 0. For a sum or "
    "a maximum, a mask will do"
)
# These count the padding, whatever it holds.
_COUNTING = """batch_norm group_norm instance_norm layer_norm mean median nanmean quantile
    rms_norm std std_mean var var_mean""".split()
_PICKS = "gather index_add index_reduce index_select narrow scatter_add scatter_reduce".split()
# A function whose result lacks the rows has reduced them, unless it is one of these.
_HARMLESS = "all any chunk embedding get getitem select take unbind unfold".split()
_UNMARKED = "deepcopy grad isclose reduce_ex".split()
# Their other operands are values, and so mask nothing.
_NO_MASKS = """cat concat conv1d conv2d conv3d huber_loss l1_loss linear mse_loss smooth_l1_loss
    stack""".split()
_RESHAPES = "flatten pad repeat repeat_interleave reshape tile unflatten view".split()
_VIEWS = "get getitem movedim permute squeeze swapaxes t transpose unsqueeze".split()


class Padded(Tensor):
    """Has padding along its `row_axis`, and so has what is computed from it row by row.

    A function that would mix the padding with the live rows raises.
    """

    own: Tensor
    """The plain tensor, on which every function runs."""
    row_axis: int
    is_pairs: bool
    """Whether each axis as long as that has the rows, as in the distances between them."""
    is_masked: bool
    """Whether the caller may have set the padding to a value that a sum or a maximum ignores."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call(func, _name_of(func), args, kwargs or {})


@torch_private.constant_result
def _name_of(func: Any) -> str:
    return str(func.__name__).strip("_").removeprefix("special_").removesuffix("_with_indices")


def _method(name: str) -> Any:
    def call(x: Tensor, *args: Any, **kwargs: Any) -> Any:
        return getattr(x, name)(*args, **kwargs)

    return lambda *args, **kwargs: _call(call, name, args, kwargs)


# `torch.compile` cannot follow a subclass into the methods that torch has written in Python.
for _name in ("norm", "split", "unflatten", "unique", "unique_consecutive"):
    setattr(Padded, _name, _method(_name))


def padded(
    features: Tensor, row_axis: int = 0, is_pairs: bool = False, is_masked: bool = False
) -> Tensor:
    out: Any = features.view_as(features)
    if type(out) is Tensor:
        out = out.as_subclass(Padded)
    else:
        out.__class__ = _padded_class(out.__class__)
    out.own, out.row_axis, out.is_pairs, out.is_masked = features, row_axis, is_pairs, is_masked
    return out  # type: ignore[no-any-return]


@functools.cache
def _padded_class(fake: type) -> type:
    """`torch.export` runs a model on tensors of its own classes."""
    return type("Padded", (Padded, fake), {})


def plain(value: Any) -> Any:
    """Without the mark, also inside lists."""
    if type(value) in (list, tuple):
        return type(value)([plain(one) for one in value])
    if not isinstance(value, Padded):
        return value
    if not torch.compiler.is_compiling():
        with torch_private.without_subclasses():
            if value.requires_grad and not value.own.requires_grad:  # from an autograd.Function
                return value.as_subclass(Tensor)
    return value.own


def _call(func: Any, name: str, args: Any, kwargs: Any) -> Any:
    with torch_private.without_subclasses():
        given = _tensors([*args, *kwargs.values()])
        marked = [x for x in given if isinstance(x, Padded)]
        is_followed = len(marked) > 0 and not _is_plain(func, name, marked[0], args, kwargs)
        is_masked = is_followed and name not in _COUNTING and _is_masked(name, marked, given)
        if is_followed and not is_masked and any(mixes(name, x, args, kwargs) for x in marked):
            raise ValueError(_BATCH_STATISTICS if name == "batch_norm" else name + _MIXED)
        out = func(*plain(args), **{key: plain(one) for key, one in kwargs.items()})
        if not is_followed:
            return out
        in_place = name == "setitem" or (len(args) > 0 and out is plain(args[0]))
        if in_place and is_masked and args[0] is marked[0]:
            marked[0].is_masked = True
        if isinstance(out, (list, tuple)) and len(out) > 0 and isinstance(out[0], Tensor):
            return type(out)([_followed(name, marked, one, is_masked) for one in out])
        return _followed(name, marked, out, is_masked)


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [tensor for one in value for tensor in _tensors(one)]
    return [value] if isinstance(value, Tensor) else []


def _is_plain(func: Any, name: str, x: Any, args: Any, kwargs: Any) -> bool:
    """Whether the result has none of the values of `x`, or rows of the caller's own choice."""
    if name in _UNMARKED or getattr(func, "namespace", "") == "voxelops":
        return True
    if name.startswith("new_") or ((name == "to" or name.endswith("_as")) and x is not args[0]):
        return True
    if name in _PICKS or name.endswith("split"):
        return not x.is_pairs and is_along(x, args, kwargs, 1 if name in _PICKS else 2, 0)
    if name != "getitem" or x is not args[0]:
        return False
    index = args[1] if type(args[1]) is tuple else (args[1],)
    return all(at < len(index) and _picks_rows(index[at]) for at in padded_axes(x))


def _picks_rows(index: Any) -> bool:
    if type(index) is slice:
        return index.stop is not None
    return type(index) is int or (_is_set(index) and len(_tensors(index)) > 0)


def _is_set(x: Any) -> bool:
    return not isinstance(x, Padded) or x.is_masked


def _is_masked(name: str, marked: list[Any], given: list[Any]) -> bool:
    """Any tensor of the caller's with as many rows may be a mask, an index or labels."""
    x = marked[0]
    masks = [t for t in given if _is_set(t) and len(row_axes(x, t)) > 0]
    if name in ("add", "sub"):
        masks = [t for t in masks if is_known(t.numel() == x.shape[x.row_axis])]
    is_mask = len(masks) > 0 and name not in _NO_MASKS
    return is_mask or all(one.is_masked for one in marked)


def _followed(name: str, marked: list[Any], out: Any, is_masked: bool) -> Any:
    """A result, marked where the rows have gone."""
    if not isinstance(out, Tensor):
        return out
    x = marked[0]
    axes = [x.row_axis] if name in ("cat", "concat") else row_axes(x, out)
    is_pairs = len(axes) > 1 and any(one.is_pairs for one in marked)
    if len(marked) > 1 and len(axes) > max(len(row_axes(x, one)) for one in marked):
        is_pairs = name != "stack"
    if len(axes) > 1 and name in _VIEWS:
        axes = [at for at in axes if is_known(out.stride(at) == x.stride(x.row_axis))] or axes
    if name in _RESHAPES and not axes:
        axes = [at for at, size in enumerate(out.shape) if is_known(size > x.shape[x.row_axis])]
    if axes:
        return padded(out, x.row_axis if x.row_axis in axes else axes[0], is_pairs, is_masked)
    if not (is_masked or name in _HARMLESS or name in _RESHAPES):
        raise ValueError(name + _MIXED)
    return out

"""Counts the torch calls that would wait for a GPU, with CPU tensors standing in for its memory.

torch's functions are wrapped in place. A dispatch mode would miss `tolist`, see nothing inside an
operator, and send voxelops down another path than its callers take.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch import Tensor

# These bring values to the host, or give a result whose size depends on values.
READS = [
    *("item", "tolist", "numpy", "cpu", "equal", "allclose", "is_nonzero", "__contains__"),
    *("__bool__", "__int__", "__float__", "__index__", "nonzero", "argwhere", "masked_select"),
    *("unique", "unique_consecutive", "bincount"),
]
FACTORIES = ["tensor", "as_tensor", "empty", "zeros", "ones", "full", "arange"]


def _names_the_host(args, kwargs):
    """Code that follows its tensors' device passes a `torch.device`, and never the string."""
    return any(isinstance(v, str) and v == "cpu" for v in (*args, kwargs.get("device")))


def _index_waits(index):
    parts = index if isinstance(index, tuple) else (index,)
    return any(isinstance(p, Tensor) and (p.dtype == torch.bool or p.ndim == 0) for p in parts)


def _assignment_waits(args, _):
    """One mask and one number make a masked fill."""
    _, index, value = args
    return _index_waits(index) and (isinstance(value, Tensor) or not isinstance(index, Tensor))


def _repeat_waits(args, kwargs):
    repeats = kwargs.get("repeats", args[min(1, len(args) - 1)])
    return isinstance(repeats, Tensor) and kwargs.get("output_size") is None


WAITS = {
    **dict.fromkeys(READS, lambda *_: True),
    **dict.fromkeys(FACTORIES, lambda *_: False),
    "to": lambda args, kwargs: _names_the_host(args, kwargs) and not kwargs.get("non_blocking"),
    "where": lambda args, kwargs: len(args) + len(kwargs) == 1,
    "repeat_interleave": _repeat_waits,
    "__getitem__": lambda args, _: _index_waits(args[1]),
    "__setitem__": _assignment_waits,
}


@contextmanager
def torch_syncs():
    """Yields a list of the names of the calls that wait. Reading a host tensor is not one."""
    waits, on_host, active = [], [], []

    def is_on_host(tensor):
        return any(tensor.untyped_storage() is storage for storage in on_host)

    def wrap(name, function):
        def wrapper(*args, **kwargs):
            if active:  # one call of torch's may make another
                return function(*args, **kwargs)
            active.append(name)
            try:
                result = function(*args, **kwargs)
            finally:
                active.pop()
            given = [value for value in args if isinstance(value, Tensor)]
            host = bool(given) and all(map(is_on_host, given))
            if not host and WAITS[name](args, kwargs):
                waits.append(name)
            if isinstance(result, Tensor) and (
                host or name == "cpu" or _names_the_host(args, kwargs)
            ):
                if any(result is value for value in given) and not host:
                    result = result.clone()  # as a move between devices would
                on_host.append(result.untyped_storage())
            return result

        return wrapper

    with ExitStack() as stack:
        for owner in (Tensor, torch):
            for name in WAITS:
                if callable(function := getattr(owner, name, None)):
                    stack.enter_context(mock.patch.object(owner, name, wrap(name, function)))
        yield waits

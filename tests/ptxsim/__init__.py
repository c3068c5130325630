"""The simulated card, as a Python process that runs on it can steer it. See docs/simulator.md."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

_process = ctypes.CDLL(None)
ACTIVE = hasattr(_process, "ptxsim_totals")


class Totals(ctypes.Structure):
    """What was submitted. Watched launches are voxelops' own, without CUB's and torch's."""

    _fields_ = tuple(
        (name, ctypes.c_uint64)
        for name in (
            "launches",
            "watched_launches",
            "memsets",
            "syncs",
            "allocated_bytes",
            "tensor_products",
        )
    )


def set_seed(seed: int) -> None:
    """Shuffles the blocks, warps and atomics of watched kernels from now on, unless it is 0."""
    _process.ptxsim_set_seed(ctypes.c_uint64(seed))


def take_faults() -> str:
    """Finishes all work, and returns the faults since the last call, which are then forgiven."""
    _process.ptxsim_take_faults.restype = ctypes.c_char_p
    return bytes(_process.ptxsim_take_faults()).decode(errors="replace")


@contextmanager
def counted() -> Iterator[Totals]:
    """Yields totals that, once the block has ended, say what was submitted inside it."""
    before, inside = Totals(), Totals()
    _process.ptxsim_totals(ctypes.byref(before))
    yield inside
    _process.ptxsim_totals(ctypes.byref(inside))
    for name, *_ in Totals._fields_:
        setattr(inside, name, getattr(inside, name) - getattr(before, name))

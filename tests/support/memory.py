"""This process's memory, on Linux."""

import ctypes
import gc
import re
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import voxelops
from tests.support.backends import GPU, SANITIZE


class _HeapInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)  # glibc's `mallinfo2`


_heap_info = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
CAN_COUNT = _heap_info is not None and not SANITIZE


def _held():
    """The bytes that malloc has handed out, and the number of Python's own blocks."""
    gc.collect()
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    _heap_info.restype = _HeapInfo
    counts = _heap_info().counts
    return counts[4] + counts[7], sys.getallocatedblocks()


def assert_flat(call, calls=8, spells=12):
    """Caches fill up and stop, but a leak grows by at least a block in each call.

    malloc counts up to 7 free blocks of each size as handed out, so a spell has more calls.
    """
    gc.freeze()  # which makes collecting quick
    try:
        call()
        held = np.zeros((spells, 2), np.int64)
        for spell in range(spells):
            for _ in range(calls * bool(spell)):
                call()
            held[spell] = _held()
            if spell and (held[spell] - held[spell - 1] < (16, calls)).all():
                return
    finally:
        gc.unfreeze()
    growth = np.diff(held, axis=0).tolist()
    raise AssertionError(f"memory grew by these bytes and blocks in spells of calls: {growth}")


def _status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def resident_bytes():
    voxelops.empty_cache()
    return _status_bytes("VmRSS")


@contextmanager
def capped(extra=1 << 30):
    """Allocations fail past that many more bytes, on a card too. ASan has its own cap."""
    if card := GPU and torch.cuda.is_initialized():
        share = (torch.cuda.memory_reserved() + extra) / torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(min(share, 1.0))
    voxelops.empty_cache()
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and not SANITIZE:
        resource.setrlimit(resource.RLIMIT_DATA, (_status_bytes("VmData") + extra, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
        if card:
            torch.cuda.set_per_process_memory_fraction(1.0)

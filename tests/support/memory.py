"""This process's memory, on Linux."""

import re
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import torch

import voxelops
from tests.support.backends import GPU, SANITIZE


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

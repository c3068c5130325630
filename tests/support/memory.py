"""This process's memory, on Linux."""

import re
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.backends import SANITIZE


def _status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def resident_bytes():
    return _status_bytes("VmRSS")


@contextmanager
def capped(extra=1 << 30):
    """Allocations fail past that many more bytes. ASan has its own cap."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and not SANITIZE:
        resource.setrlimit(resource.RLIMIT_DATA, (_status_bytes("VmData") + extra, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)

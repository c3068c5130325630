"""Where tests run: on the CPU, and on CUDA where there is a card or the simulator."""

import fcntl
import os
from contextlib import contextmanager

import pytest
import torch

from build_tools import BUILD
from build_tools.compile import build
from tests.support import internals

SANITIZE = os.environ.get("VOXELOPS_SANITIZE") == "1"
GPU = torch.cuda.is_available() and internals.has_cuda()
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@contextmanager
def build_lock():
    """Test processes share the build folder."""
    BUILD.mkdir(exist_ok=True)
    with open(BUILD / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def built(target):
    """The path of the target's module, whose folder also holds its objects and sources."""
    with build_lock():
        return build(target)

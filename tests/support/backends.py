"""Where tests run: on the CPU, on the emulated CUDA kernels, and on a GPU."""

import fcntl
import functools
import os
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch

from build_tools import BUILD
from build_tools.compile import build
from build_tools.emulated import load
from codegen.core.target import Target
from tests.support import internals, syncs

SANITIZE = os.environ.get("VOXELOPS_SANITIZE") == "1"
GPU = torch.cuda.is_available() and internals.has_cuda()
BACKENDS = ["cpu", "emulated-0", "emulated-1", *(["cuda"] if GPU else [])]
if chosen := os.environ.get("VOXELOPS_BACKENDS"):
    BACKENDS = chosen.split(",")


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
        return build(target, sanitize=SANITIZE)


@functools.cache
def _built_module(target):
    return load(built(target))


def emulated_module():
    return _built_module(Target.EMULATED)


def use_sanitized_cpu():
    internals.replace_cpu_module(_built_module(Target.CPU))


@contextmanager
def use_backend(name):
    """Yields the device for tensors. Under "emulated-<seed>", CPU tensors run the CUDA kernels."""
    kind, _, seed = name.partition("-")
    with internals.emulating(emulated_module(), int(seed)) if kind == "emulated" else nullcontext():
        yield torch.device("cuda" if kind == "cuda" else "cpu")


def counted(call):
    """Runs `call` on the emulation. Returns its `launches`, `memsets` and `waits` as attributes."""
    module = emulated_module()
    with use_backend("emulated-0"), syncs.torch_syncs() as torch_waits:
        before = internals.native_counts(module)
        call()
        after = internals.native_counts(module)
    after["waits"] += len(torch_waits)
    return SimpleNamespace(**{name: after[name] - before[name] for name in after})

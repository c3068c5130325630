"""The `device` fixture runs a test on the CPU, on the emulated CUDA kernels, and on a GPU."""

import fcntl
import functools
import importlib.util
import os
import re
import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from build_tools import BUILD
from build_tools.compile import build
from codegen.core.target import Target
from voxelops import _native

SANITIZE = os.environ.get("VOXELOPS_SANITIZE") == "1"
GPU = torch.cuda.is_available() and _native.has_cuda()
BACKENDS = ["cpu", "emulated-0", "emulated-1", *(["cuda"] if GPU else [])]
if chosen := os.environ.get("VOXELOPS_BACKENDS"):
    BACKENDS = chosen.split(",")


@functools.cache
def built_module(target):
    BUILD.mkdir(exist_ok=True)
    with open(BUILD / "lock", "w") as lock:  # test processes share the build folder
        fcntl.flock(lock, fcntl.LOCK_EX)
        path = build(target, sanitize=SANITIZE)
    spec = importlib.util.spec_from_file_location(f"built.{target.module}", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def pytest_sessionstart():
    if SANITIZE:
        isa = _native.cpu.active_isa()
        _native.cpu = _native.modules["cpu"] = built_module(Target.CPU)
        _native.cpu.use_isa(isa)


@contextmanager
def use_backend(name):
    """Yields the device for tensors. Under "emulated-<seed>", CPU tensors run the CUDA kernels."""
    kind, _, seed = name.partition("-")
    before = _native.modules["cpu"]
    if kind == "emulated":
        _native.modules["cpu"] = built_module(Target.EMULATED)
        _native.modules["cpu"].set_seed(int(seed))
    try:
        yield torch.device("cuda" if kind == "cuda" else "cpu")
    finally:
        _native.modules["cpu"] = before


@pytest.fixture(params=BACKENDS)
def device(request):
    with use_backend(request.param) as device:
        yield device


@pytest.fixture
def backend():
    """`with backend("emulated-3") as device:` for tests that compare targets."""
    return use_backend


@pytest.fixture(params=_native.cpu.supported_isas())
def isa(request):
    before = _native.cpu.active_isa()
    _native.cpu.use_isa(request.param)
    yield request.param
    _native.cpu.use_isa(before)


@pytest.fixture
def threads():
    """`threads(n)` sets torch's thread count until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def count_syncs():
    """`count_syncs(call)` runs it on the emulation and returns its waits for the device."""

    def count(call):
        with use_backend("emulated-0"):
            before = _native.modules["cpu"].syncs()
            call()
            return _native.modules["cpu"].syncs() - before

    return count


def _status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def resident_bytes():
    return _status_bytes("VmRSS")


@pytest.fixture
def memory_cap():
    """`with memory_cap(bytes):` fails allocations past that many more. ASan has its own cap."""

    @contextmanager
    def cap(extra=1 << 30):
        before = resource.getrlimit(resource.RLIMIT_DATA)
        if sys.platform == "linux" and not SANITIZE and not GPU:
            resource.setrlimit(resource.RLIMIT_DATA, (_status_bytes("VmData") + extra, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_DATA, before)

    built_module(Target.EMULATED)  # a compiler must not inherit the cap
    return cap


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)

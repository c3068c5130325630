"""The `device` fixture runs a test on the CPU, on the emulated CUDA kernels, and on a GPU."""

from contextlib import nullcontext

import pytest
import torch

import voxelops
from tests.support import backends, internals, memory


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run one test in every N")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    items[:] = items[:: config.getoption("every")]


def pytest_sessionstart():
    if backends.SANITIZE:
        backends.use_sanitized_cpu()


@pytest.fixture(params=backends.BACKENDS)
def device(request):
    with backends.use_backend(request.param) as device:
        yield device


@pytest.fixture
def backend():
    """`with backend("emulated-3") as device:` for tests that compare targets."""
    return backends.use_backend


@pytest.fixture(params=voxelops.build_info()["instruction_sets"])
def isa(request):
    before = voxelops.build_info()["instruction_set"]
    internals.use_isa(request.param)
    yield request.param
    internals.use_isa(before)


@pytest.fixture
def threads():
    """`threads(n)` sets torch's thread count until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def count_syncs():
    """`count_syncs(call)` runs it on the emulation and returns its waits for the device."""
    return lambda call: backends.counted(call).waits


@pytest.fixture
def memory_cap():
    """`with memory_cap(bytes):` fails allocations past that many more, except beside a GPU."""
    if backends.GPU:
        return nullcontext
    backends.emulated_module()  # a compiler must not inherit the cap
    return memory.capped


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)

"""The `device` fixture runs a test on the CPU and on CUDA, be that a card or the simulator."""

import pytest
import torch

import voxelops
from tests import ptxsim
from tests.support import backends, internals, memory
from voxelops.compat import torchsparse

pytest_plugins = ["tests.ptxsim.plugin"]
# Small random coordinates fit either version.
torchsparse.use("1.4")


def pytest_addoption(parser):
    parser.addoption("--every", type=int, default=1, metavar="N", help="run one test in every N")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """What needs CUDA is marked by its fixtures, and left out where it cannot run."""
    for item in items:
        if "cuda" in item.fixturenames or "simulator" in item.fixturenames:
            item.add_marker("cuda")
    items[:] = [
        item
        for item in items
        if (backends.GPU or not item.get_closest_marker("cuda"))
        and (ptxsim.ACTIVE or "simulator" not in item.fixturenames)
    ]
    yield
    items[:] = items[:: config.getoption("every")]


@pytest.fixture(params=backends.DEVICES)
def device(request):
    return torch.device(request.param)


@pytest.fixture
def cuda():
    return torch.device("cuda")


@pytest.fixture
def shuffle(cuda):
    """`shuffle(seed)` gives the simulator another schedule. A card picks its own."""
    return ptxsim.set_seed if ptxsim.ACTIVE else lambda seed: None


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
def memory_cap():
    """`with memory_cap(bytes):` fails allocations past that many more."""
    return memory.capped


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)

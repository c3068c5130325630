"""What the simulator adds to pytest: faults and skips fail their test."""

from contextlib import contextmanager

import pytest
import torch

from tests import ptxsim


def pytest_sessionstart():
    if ptxsim.ACTIVE and not torch.cuda.is_available():
        pytest.exit("torch does not see the simulated card", 1)


@pytest.fixture(autouse=ptxsim.ACTIVE)
def _watched(request):
    """Shuffled, and outside torch's pool, so that every tensor's bounds are checked."""
    ptxsim.set_seed(1)
    torch.cuda.memory.caching_allocator_enable(bool(request.node.get_closest_marker("pooled")))
    yield
    if faults := ptxsim.take_faults():
        pytest.fail(faults, pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


def _refuse_skip(report):
    if ptxsim.ACTIVE and report.skipped:
        report.outcome, report.longrepr = "failed", f"nothing may skip here: {report.longrepr}"
    return report


@pytest.fixture
def simulator():
    """For a test that a card cannot run."""
    return ptxsim


@pytest.fixture
def count_syncs(simulator):
    """`count_syncs(call)` is the number of times that it makes the host wait for the device."""

    def count(call):
        torch.cuda.synchronize()
        with simulator.counted() as totals:
            call()
        return totals.syncs

    return count


@pytest.fixture
def device_assert(simulator):
    """`with device_assert(text):` expects that assertion, which would end a card's context."""

    @contextmanager
    def expect(text=""):
        with pytest.raises(RuntimeError, match="device-side assert"):  # noqa: PT012
            yield
            torch.cuda.synchronize()
        faults = simulator.take_faults()
        assert text in faults
        assert only_asserts(faults), faults

    return expect


def only_asserts(faults):
    return all("assertion `" in fault for fault in faults.split("\n\n") if fault)

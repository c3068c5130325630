"""What the tests ask of the simulator works: each count, schedule and fault is planted here."""

import numpy as np
import pytest
import torch

import voxelops
from tests.ptxsim.unlaunched import unlaunched

SYNCING = {
    "equal": lambda t: torch.equal(t, t + 1),
    "tolist": lambda t: t.tolist(),
    "item": lambda t: t.sum().item(),
    "array": lambda t: np.asarray(t.cpu()),
    "mask": lambda t: t[t > 0],
    "upload": lambda t: torch.tensor([1, 2], device=t.device),
    "native": lambda t: voxelops.unique_coords(t[:, None]),
}
FREE = {
    "arithmetic": lambda t: torch.where(t > 0, t, 0).sum().float(),
    "indexing": lambda t: (t[t], t[1:], len(t), t.repeat_interleave(2)),
    "copy on its way": lambda t: t.to("cpu", non_blocking=True),
}


@pytest.mark.parametrize("name", SYNCING | FREE)
def test_syncs_are_counted(count_syncs, name):
    values = torch.arange(4, device="cuda")
    assert count_syncs(lambda: (SYNCING | FREE)[name](values)) == (name in SYNCING)


def test_our_launches_are_told_from_torchs(simulator):
    values = torch.arange(4, device="cuda")
    with simulator.counted() as totals:
        voxelops.count_bits(values + 1)
    assert (totals.launches, totals.watched_launches) == (2, 1)


def test_an_overrun_by_one_element_is_a_fault(simulator):
    values = torch.arange(64, device="cuda")

    class Longer:
        @property
        def __cuda_array_interface__(self):
            return values.__cuda_array_interface__ | {"shape": (65,)}

    voxelops.count_bits(torch.as_tensor(Longer(), device="cuda"))
    assert "at offset 512 of an allocation of 512 bytes" in simulator.take_faults()


def test_a_device_assert_is_seen(device_assert):
    with device_assert("planted"):
        torch._assert_async(torch.zeros((), device="cuda"), "planted")


def test_unlaunched_kernels_are_named():
    lines = ["registered\ta", "registered\tb", "launched\ta", "registered\ta"]
    assert unlaunched(lines) == (["b"], 2)

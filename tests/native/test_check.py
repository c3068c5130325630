"""`python -m voxelops check`."""

from functools import partial

import pytest

from codegen import FAMILIES
from tests.support import internals
from tests.support.processes import python


def test_it_runs_every_declared_op_and_passes(capsys, device):
    """A new op needs a case in the check."""
    called = set()

    def note(name, results):
        called.add(name)
        return results

    noting = partial(internals.native_results, note, device.type)
    assert internals.check(device, noting, rows=12) == 0, capsys.readouterr().out
    assert {op.name for family in FAMILIES for op in family.ops} - called == set()


def spoil(op, change, name, results):
    return change(results) if name == op else results


def fail(_):
    raise RuntimeError("planted")


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("count_bits", lambda out: out + 1, "count_bits: On cpu, result 0 differs in 12 of 12"),
        ("sum_points", lambda out: out * 1.001, "gather_points: On cpu, result 1 differs"),
        ("sum_points", lambda out: out * (1 + out.clone().uniform_() / 1e5), "other bits"),
        ("count_bits", fail, "RuntimeError: planted"),
    ],
)
def test_a_planted_fault_fails(capsys, op, change, message):
    spoiled = partial(internals.native_results, partial(spoil, op, change))
    assert internals.check("cpu", spoiled, rows=12, only=("count_bits", "gather_points")) == 1
    assert message in capsys.readouterr().out


@pytest.mark.integration
def test_the_command():
    printed = python("-m", "voxelops", "check", "--rows=50").stdout
    assert "instruction_set: " in printed
    assert "| sparse_conv, float16, 4 to 16 |" in printed
    assert "All passed on cpu" in printed

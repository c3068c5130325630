"""No argument makes a released operator crash or hang: an edited program can pass it anything.

Under the sanitizers, a read or write out of bounds is a crash too.
"""

import contextlib

import pytest
import torch

from tests.stored.operator_calls import CALLS, operator
from tests.support import memory
from tests.support.processes import in_fork

INTEGERS = [-1, 0, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63)]
REFUSALS = ValueError, IndexError, TypeError, RuntimeError, MemoryError


def bad_shapes(x):
    for axis, size in enumerate(x.shape):
        yield f"one short on axis {axis}", x.narrow(axis, 0, size - 1).clone()
        yield f"one entry on axis {axis}", x.narrow(axis, 0, 1).clone()
        yield f"empty on axis {axis}", x.narrow(axis, 0, 0).clone()
        yield f"longer on axis {axis}", torch.cat([x] * 400, axis)
    yield "a scalar", x.flatten()[0]
    yield "flat", x.flatten()
    yield "with another axis", x[None]
    yield "expanded", x.flatten()[0].clone().expand(x.shape)
    yield "strided", torch.stack([x, x], -1)[..., 0]
    for dtype in (
        torch.float64,
        torch.float16,
        torch.int64,
        torch.int32,
        torch.uint8,
        torch.cfloat,
    ):
        yield f"as {dtype}", x.to(dtype)


def bad_values(x):
    if x.is_floating_point():
        extremes = [torch.nan, torch.inf, -1e30]
    else:
        limits = torch.iinfo(torch.uint8 if x.dtype == torch.bool else x.dtype)
        extremes = [0, 1, limits.max, limits.min, limits.max // 2]
        extremes += [-2, 1000, 2**28] if limits.bits >= 32 else []
        for seed in range(4):
            bound = min(limits.max, 100 if seed % 2 else limits.max)
            yield f"random below {bound}", torch.randint(0, bound, x.shape).to(x.dtype)
        yield "reversed", x.flatten().flip(0).view(x.shape)
    for value in extremes:
        yield f"all {value}", torch.full_like(x, value)
        for at in sorted({0, 1, 2, x.numel() // 2, x.numel() - 1}):
            spoiled = x.flatten().clone()
            spoiled[at % x.numel()] = value
            yield f"{value} at {at}", spoiled.view(x.shape)


def bad_versions(value):
    """Other values that the schema admits, each with its description."""
    if isinstance(value, torch.Tensor):
        yield from bad_shapes(value.detach())
        yield from bad_values(value.detach())
        return
    if isinstance(value, bool):
        others = [not value]
    elif isinstance(value, int) or value is None:
        others = [] if value is None else [value - 1, value + 1, *INTEGERS]
    elif isinstance(value, float):
        others = [0.0, -1.0, torch.nan, torch.inf]
    elif isinstance(value, str):
        others = ["", "other"]
    else:
        others = [[], value[:-1], [*value] * 2, [*value] * 9, value[::-1]]
        for at, item in enumerate(value):
            others += [[*value[:at], bad, *value[at + 1 :]] for _, bad in bad_versions(item)]
    yield from ((repr(other), other) for other in others)


def fresh(arguments, device="cpu"):
    """Copies with the same strides."""

    def copy(x):
        storage = x.new_empty(0).set_(x.untyped_storage()).to(device, copy=True)
        return storage.as_strided(x.shape, x.stride(), x.storage_offset())

    return [copy(a.detach()) if isinstance(a, torch.Tensor) else a for a in arguments]


def bad_calls(op, valid):
    """Descriptions, and arguments of which one is bad."""
    for at, parameter in enumerate(op._schema.arguments[: len(valid)]):
        for description, bad in bad_versions(valid[at]):
            yield f"{parameter.name}: {description}", [*valid[:at], bad, *valid[at + 1 :]]


@pytest.mark.parametrize("name", CALLS)
def test_bad_arguments_raise_or_return(name):
    op, valid = operator(name), fresh(CALLS[name]())
    expected = op(*fresh(valid))

    def child(say):
        with memory.capped():
            for description, arguments in bad_calls(op, valid):
                say(description)
                with contextlib.suppress(*REFUSALS):
                    op(*fresh(arguments))
        say("the valid call, after the others")
        torch.testing.assert_close(op(*fresh(valid)), expected, rtol=0, atol=0)

    in_fork(child, timeout=600)


@pytest.mark.parametrize("name", CALLS)
def test_bad_arguments_cause_no_fault_on_cuda(simulator, name):
    """The cap is small, since the simulator would take minutes to fill a large result."""
    op, valid = operator(name), fresh(CALLS[name]())
    expected, returned = op(*fresh(valid, "cuda")), 0
    for description, arguments in bad_calls(op, valid):
        on_card = fresh(arguments, "cuda")
        with memory.capped(1 << 24), contextlib.suppress(*REFUSALS):
            op(*on_card)
            returned += 1
        assert not simulator.take_faults(), description
    assert returned > 5
    torch.testing.assert_close(op(*fresh(valid, "cuda")), expected, rtol=0, atol=0)


def by_definition(name, features, other, table):
    rows = features[table.long()] * (table >= 0)[..., None]
    if name == "convolve":
        return torch.einsum("mki,kio->mo", rows, other[:, 0])
    return torch.einsum("mki,mo->kio", rows, other)[:, None]


@pytest.mark.parametrize("name", ["convolve", "weight_gradient"])
def test_the_table_decides_and_not_an_earlier_plan(device, name):
    """Neither the plan that a stored program passes, nor the one that an earlier call derived."""
    features, table = torch.rand(40, 4).double(), torch.randint(-1, 40, (30, 9)).int()
    other = torch.rand((9, 1, 4, 3) if name == "convolve" else (30, 3)).double()
    *given, changing = fresh([features, other, table], device)
    given.append(None if name == "convolve" else 1)
    plan = operator("make_plan")(changing, 40)
    for now in (table, table.flip(0), table.clamp(max=5)):
        found = operator(name)(*given, changing.copy_(now), plan, False)
        torch.testing.assert_close(found.cpu(), by_definition(name, features, other, now))

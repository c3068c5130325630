"""The calls that the sweeps share leave out no native op and nothing public."""

import functools
import inspect
import itertools
import sys

import numpy as np
import pytest

import voxelops
from codegen import FAMILIES
from tests.support import calls, internals

MODULES = voxelops, voxelops.nn, voxelops.tiling
OPERATORS = {f"__{side}{name}__" for side in ("", "r") for name in ("add", "sub", "mul", "truediv")}
# These compute nothing, or need a card.
LEFT_OUT = {"build_info", "empty_cache", "extra_repr", "dim", "size", "is_contiguous"}
LEFT_OUT |= {"cuda", "pin_memory", "wants_tf32"}


@functools.cache
def reached(rows):
    """The names of the native ops that run, and the code of the Python functions."""
    ops, functions = set(), set()
    with internals.native_results(lambda name, results: ops.add(name) or results):
        for maker, seed in itertools.product(calls.MAKERS, calls.SEEDS):
            sys.setprofile(lambda frame, *_: functions.add(frame.f_code))
            try:
                calls.run(*maker(np.random.default_rng(seed), rows), "cpu")
            finally:
                sys.setprofile(None)
    return ops, functions


def public_functions():
    """With the methods of the public classes, but for torch's own."""
    for module in MODULES:
        for value in (getattr(module, name) for name in module.__all__):
            members = inspect.getmembers(value) if inspect.isclass(value) else [("value", value)]
            for name, member in members:
                function = inspect.unwrap(getattr(member, "__func__", member))
                is_public = name[0] != "_" or name in OPERATORS
                if is_public and inspect.isfunction(function) and "voxelops" in function.__module__:
                    yield function


# The sizes of the fuzz test and of the leak test.
@pytest.mark.parametrize("rows", [40, 60])
def test_every_declared_op_is_called(rows):
    assert {op.name for family in FAMILIES for op in family.ops} - reached(rows)[0] == set()


def test_every_public_function_and_method_is_called():
    missing = {f.__qualname__ for f in public_functions() if f.__code__ not in reached(40)[1]}
    assert not ", ".join(name for name in missing if name.split(".")[-1] not in LEFT_OUT)

"""Each operator of the library under ONNX Runtime, beside the same call in torch."""

import functools
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import (
    Fail,
    InvalidArgument,
    InvalidGraph,
    RuntimeException,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import codegen
import voxelops
from codegen.public import PUBLIC
from tests.support import calls, sessions
from tests.support.processes import in_fork

pytestmark = pytest.mark.integration
STATUSES = (Fail, InvalidArgument, InvalidGraph, RuntimeException)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        results = func(*args, **kwargs or {})
        name = func._schema.name.removeprefix("voxelops::")
        if name in PUBLIC and not func._schema.is_mutable:
            copies = tree_map_only(
                torch.Tensor, lambda t: t.cpu().clone(), (args, tree_leaves(results))
            )
            self.seen.append((func._schema, *copies))
        return results


def record(function, *args):
    with Recorder() as recorder:
        function(*args)
    return recorder.seen


@functools.cache
def recorded(device, rows):
    """Calls of every op that changes no argument, with results. Of equal dtypes, only the first."""
    ops = [op for family in codegen.FAMILIES for op in family.ops if op.name in PUBLIC]
    missing = {op.name for op in ops if all(item.mark != "!" for item in op.arguments)}
    found = {}
    for seed, maker in itertools.product(range(40), calls.MAKERS):
        call = maker(np.random.default_rng(seed), rows)
        for schema, args, results in record(calls.run, *call, device):
            kinds = (str(getattr(arg, "dtype", type(arg))) for arg in args)
            found.setdefault((schema.name, *kinds), (schema, args, results))
            missing.discard(schema.name.partition("::")[2])
        if seed > 3 and not missing:
            return list(found.values())
    raise AssertionError(f"no call in tests/support/calls.py reaches {missing}")


def graph(schema, args, results):
    return sessions.one_node(schema, args, [result.dtype for result in results])


def opened(model, **options):
    return sessions.session(model, optimize=False, **options)


def assert_same_bits(schema, found, results):
    for ours, theirs in zip(found, results, strict=True):
        theirs = theirs.float() if theirs.dtype == torch.bfloat16 else theirs
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, msg=schema.name)


def test_every_op_gives_torchs_bits(device):
    provider = sessions.PROVIDERS[device.type]
    for schema, args, results in recorded(device.type, 200 if device.type == "cpu" else 30):
        session = opened(
            graph(schema, args, results), provider=provider, fallback=device.type == "cpu"
        )
        if schema.name == "voxelops::hash_index":  # on CUDA, keys that collide race for slots
            assert_same_bits(schema, [sessions.run(session)[0].msort()], [results[0].msort()])
            continue
        assert_same_bits(schema, sessions.run(session), results)


def convolution(rows=300):
    coords = torch.randperm(20**3)[:rows, None] // torch.tensor([20**3, 400, 20, 1]) % 20
    mapped = voxelops.kernel_map(coords.int(), (20, 20, 20), 3, kind="submanifold")
    return record(voxelops.sparse_conv, torch.randn(rows, 8), torch.randn(8, 8, 3, 3, 3), mapped)[0]


def test_threads_of_the_pool_and_of_callers_change_no_bit():
    points = torch.rand(50_000, 4)
    grid = voxelops.VoxelGrid((0.02, 0.02, 0.02), (0, 0, 0, 1, 1, 1))
    for call in (convolution(6000), *record(voxelops.voxelize, points, grid, 3)):
        session = opened(graph(*call), threads=3)
        with ThreadPoolExecutor(3) as callers:
            for found in callers.map(sessions.run, [session] * 6):
                assert_same_bits(call[0], found, call[2])


def damaged(rng, value):
    if isinstance(value, torch.Tensor):
        noise = torch.tensor(rng.integers(-(2**31), 2**31, value.shape))
        changes = [value[..., None], value.flatten()[1:], value.to(torch.int16), value[:0], None]
        return calls.pick(rng, *changes, noise.to(value.dtype), noise.to(value.dtype))
    if isinstance(value, list):
        return calls.pick(rng, [], value * 9, [-1] * len(value), [2**40] * len(value), 1, None)
    if isinstance(value, (str, bool)):
        return "other" if isinstance(value, str) else not value
    return calls.pick(rng, -1, 0, 2**62, -(2**63), float("nan"), [1, 2], None)


def test_a_damaged_node_gives_a_status_or_results_and_never_crashes(memory_cap):
    made = recorded("cpu", 200)

    def attempt(say):
        rng, refused = np.random.default_rng(0), 0
        for turn in range(250):
            schema, args, results = made[turn % len(made)]
            args, at = list(args), rng.integers(len(args))
            args[at] = damaged(rng, args[at])
            say(f"{schema.name}, with {schema.arguments[at].name} = {args[at]}")
            try:
                with memory_cap():
                    sessions.run(opened(graph(schema, args, results)))
            except STATUSES:
                refused += 1
        assert 125 < refused < 250

    in_fork(attempt, timeout=300)


def attribute(model, name, value):
    (node,) = model.graph.node
    kept = [given for given in node.attribute if given.name != name]
    kept += [] if value is None else [helper.make_attribute(name, value)]
    del node.attribute[:]
    node.attribute.extend(kept)


def replace(model, name, tensor):
    (old,) = (given for given in model.graph.initializer if given.name == name)
    old.CopyFrom(sessions.constant(name, tensor))


def another_output(model):
    model.graph.node[0].output.append("more")
    model.graph.output.append(sessions.typed("more", torch.float32))


def other_output_type(model):
    model.graph.output[0].CopyFrom(sessions.typed("result0", torch.uint8))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: attribute(m, "version", 2), "version 2 of voxelops' operator set.* 1 to 1"),
        (lambda m: attribute(m, "layout", None), "layout"),
        (lambda m: attribute(m, "layout", "abc"), "layout must be one of 'oik'"),
        (lambda m: attribute(m, "flipped", "yes"), "flipped"),
        (another_output, "must have 1 outputs, got 2"),
        (other_output_type, "out must have dtype float32, got uint8"),
        (lambda m: replace(m, "groups", torch.tensor(1.0)), "groups must have dtype int64"),
        (lambda m: replace(m, "groups", torch.tensor([1])), "groups must be a scalar"),
        (lambda m: replace(m, "features", torch.zeros(3)), r"features must have shape \[n, c\]"),
        (lambda m: replace(m, "weight", torch.zeros([1] * 9)), "weight may have at most 8 axes"),
    ],
)
def test_a_status_names_its_cause(change, message):
    model = graph(*convolution())
    change(model)
    with pytest.raises(STATUSES, match=message):
        sessions.run(opened(model))

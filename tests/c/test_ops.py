"""Every op of the C library has the bits of its Python kernel, and loses none of its memory."""

import functools
import itertools
from contextlib import ExitStack

import numpy as np
import pytest
import torch

from codegen.public import PUBLIC, RETIRED
from tests.support import backends, calls, internals
from tests.support.c_library import Allocator, Refused

pytestmark = pytest.mark.integration
every_kind = pytest.mark.parametrize("kind", backends.DEVICES)


def tensors(values):
    return [value for value in values if isinstance(value, torch.Tensor)]


def bits(values):
    flat = [(t.dtype, t.shape, t.cpu().flatten().contiguous()) for t in tensors(values)]
    return [(dtype, shape, t.view(torch.uint8).numpy().tobytes()) for dtype, shape, t in flat]


def ordered(op, values):
    """On CUDA, keys that collide race for their slots, so only the set of slots is fixed."""
    at = {("hash_index", 1): 0, ("hash_insert", 7): 5}.get((op, len(values)))
    return [v.msort() if i == at and v.is_cuda else v for i, v in enumerate(values)]


def copies(values):
    plain = {"memory_format": torch.contiguous_format}
    return [v.detach().clone(**plain) if isinstance(v, torch.Tensor) else v for v in values]


@functools.cache
def kernel_calls(kind):
    """What the sweeps' calls ask of the kernels: name, arguments before and after, and results."""
    seen = []

    def record(name, kernel, *given):
        before = copies(given[3:])
        results = kernel(*given)
        listed = results if isinstance(results, tuple) else [results]
        if name in PUBLIC:
            after = ordered(name, copies(given[3:]))
            seen.append((name, before, bits(after), bits(ordered(name, listed))))
        return results

    with internals.native_calls(record, kind):
        for maker, (seed, n) in itertools.product(calls.MAKERS, enumerate([0, 1, *[13] * 10])):
            calls.run(*maker(np.random.default_rng(seed), n), kind)
    return seen


@pytest.fixture
def place(kind, library):
    """The library, torch's name of this kind of device, and the context's fields."""
    if kind == "cpu":
        return library, kind, {"device_type": 0, "threads": 2}
    return library, kind, {"device_type": 1, "stream": torch.cuda.current_stream().cuda_stream}


@every_kind
def test_every_op_has_pythons_bits(kind, place):
    library, device, fields = place
    for number, (op, before, after, expected) in enumerate(kernel_calls(kind)):
        values = copies(before)
        allocator = Allocator(device) if number % 4 else None
        results = library.run(op, library.args(op, *values), allocator, **fields)
        assert bits(ordered(op, [result.to(device) for result in results])) == expected, op
        assert bits(ordered(op, values)) == after, op
        assert allocator is None or allocator.is_settled(), op
    assert {op for op, *_ in kernel_calls(kind)} == library.ops - RETIRED


@every_kind
def test_each_refused_allocation_is_a_status_with_nothing_lost(kind, place):
    library, device, fields = place
    for op, before in {op: before for op, before, *_ in kernel_calls(kind)}.items():
        values, counter = copies(before), Allocator(device)
        library.run(op, library.args(op, *values), counter, **fields)
        for request in range(len(counter.purposes)):
            values, allocator = copies(before), Allocator(device, refused=request)
            context, results = library.context(allocator, **fields), library.struct(f"{op}_results")
            with pytest.raises(Refused, match=r"OUT_OF_MEMORY.*could not allocate"):
                library.call(op, context, library.args(op, *values), results)
            assert allocator.is_settled(), op
            assert not any(bytes(results)[8:]), op
            assert bits(values) == bits(before), op


@every_kind
def test_caches_on_every_input_change_no_result(kind, place):
    library, device, fields = place
    filled = set()
    for op, before, after, expected in kernel_calls(kind):
        if "conv" not in op:
            continue
        values, allocator = copies(before), Allocator(device)
        args = library.args(op, *values)
        with ExitStack() as caches:
            for (name, _), value in zip(args._fields_[1:], values, strict=True):
                if isinstance(value, torch.Tensor):
                    getattr(args, name).cache = caches.enter_context(library.cache())
            for _ in range(2):
                assert bits(library.run(op, args, allocator, **fields)) == expected, op
            if len(allocator.live) == 2:  # the plan and the packed weight, once each
                filled.add(op)
        assert bits(values) == after, op
        assert allocator.is_settled(), op
    assert {"frozen_conv", "int8_conv"} <= filled


@every_kind
def test_a_cache_keeps_a_tables_plan(place):
    library, device, fields = place
    features, weight = (torch.randn(*shape, device=device) for shape in ((600, 8), (16, 8, 9)))
    table = torch.randint(-1, 600, (700, 9), dtype=torch.int32, device=device)
    values = features, weight, None, table, 16, "oik", 1, False, False, False
    args, allocator = library.args("sparse_conv", *values), Allocator(device)
    cached = library.constants["VOXELOPS_CACHED"]

    def run(caller=allocator, **changes):
        return bits(library.run("sparse_conv", args, caller, **fields | changes))

    expected = run()
    assert cached not in allocator.purposes
    with library.cache() as args.table.cache:
        # What a failed call derived is not kept.
        failing = Allocator(device, refused=len(allocator.purposes) - 1)
        with pytest.raises(Refused):
            run(failing)
        assert failing.is_settled()
        assert [run(), run(), run()] == [expected] * 3
        assert allocator.purposes.count(cached) == len(allocator.live) == 1
        if device == "cuda":
            with torch.cuda.stream(other := torch.cuda.Stream()):
                assert run(stream=other.cuda_stream) == expected
            assert allocator.purposes.count(cached) == 2
    assert allocator.is_settled()


@every_kind
def test_retired_ops_keep_their_meaning(place):
    library, device, fields = place
    rows, values, weights = (torch.rand(n, c).to(device) for n, c in ((5, 70), (9, 70), (9, 3)))
    table = torch.randint(-2, 7, (9, 3), dtype=torch.int32).to(device)
    matrix = (
        ((table[..., None] == torch.arange(5, device=device)) * weights[..., None]).sum(1).cpu()
    )
    for op, given, expected in [
        ("blend_rows", (rows, table, weights), matrix @ rows.cpu()),
        ("spread_rows", (values, table, weights, 5), matrix.T @ values.cpu()),
    ]:
        (found,) = library.run(op, library.args(op, *given), Allocator(device), **fields)
        torch.testing.assert_close(found.cpu(), expected)


def test_the_library_has_the_public_ops_and_no_other(library):
    assert library.ops == PUBLIC

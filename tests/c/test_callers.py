"""Callers that make mistakes, that were built for another release, or that use several threads."""

import ctypes
import operator
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.c_library import Allocator, Refused

pytestmark = pytest.mark.integration
COORDS = torch.tensor([[0, 4], [0, 3], [0, 7]], dtype=torch.int32)
TABLE = [[1, 0, -1], [-1, 1, 0], [-1, 2, -1]]


class Mapping:
    """The structs of one good call."""

    def __init__(self, library, coords=COORDS, allocator=None):
        self.library, self.allocator, self.coords = library, allocator or Allocator(), coords
        self.context = library.context(self.allocator)
        self.args = library.args("submanifold_map", coords, [9], 1, [3], [1], True, False)
        self.results = library.struct("submanifold_map_results")

    def table(self):
        self.library.call("submanifold_map", self.context, self.args, self.results)
        table = self.library.copy(self.results.table).tolist()
        self.library.call("release_results", self.context, self.results)
        assert self.allocator.is_settled()
        return table


@pytest.mark.parametrize(
    ("field", "value", "status", "words"),
    [
        ("context", None, "BAD_VALUE", "context must not be null"),
        ("args", None, "BAD_VALUE", "args must not be null"),
        ("results", None, "BAD_VALUE", "results must not be null"),
        ("context.struct_size", 0, "BAD_VALUE", "context->struct_size"),
        ("args.struct_size", 0, "BAD_VALUE", "args->struct_size"),
        ("args.struct_size", 2**40, "BAD_VALUE", "args->struct_size"),
        ("results.struct_size", 8, "BAD_VALUE", "results->struct_size"),
        ("results.struct_size", 24, "BAD_VALUE", "results->struct_size"),
        ("context.device_type", 2, "BAD_VALUE", "device_type"),
        ("context.device_index", -1, "BAD_VALUE", "device_index"),
        ("context.threads", 10**6, "BAD_VALUE", "threads must be from 0 to 1024"),
        ("args.coords.dtype", 0, "BAD_VALUE", "coords must be given"),
        ("args.coords.dtype", 14, "BAD_DTYPE", "coords must have one of"),
        ("args.coords.dtype", 1, "BAD_DTYPE", "coords must have dtype int32 or int64"),
        ("args.coords.rank", 9, "BAD_VALUE", "coords must have from 0 to 8 axes"),
        ("args.coords.rank", 0, "BAD_VALUE", "coords must have shape"),
        ("args.coords.shape", (-3, 2), "BAD_VALUE", "coords must not have a negative size"),
        ("args.coords.shape", (2**62, 2**62), "BAD_VALUE", "coords is larger than any memory"),
        ("args.coords.data", None, "BAD_VALUE", "coords has no memory"),
        ("args.coords.data", COORDS.data_ptr() + 1, "BAD_VALUE", "coords must be aligned"),
        ("args.coords.reserved", (0, 1), "BAD_VALUE", "coords.reserved"),
        ("args.kernel.size", 9, "BAD_VALUE", "kernel must have from 0 to 8 entries"),
        ("args.kernel.size", 2, "BAD_VALUE", "kernel must have 1 entries"),
        ("args.shape.values", (7,), "BAD_VALUE", "row 2 is [0, 7]"),
    ],
    ids=lambda value: "n" if isinstance(value, int) else None,
)
def test_mistakes(library, field, value, status, words):
    call = Mapping(library)
    owner, _, name = field.rpartition(".")
    setattr(operator.attrgetter(owner)(call) if owner else call, name, value)
    with pytest.raises(Refused) as refusal:
        call.table()
    assert refusal.value.args[0] == status
    assert words in refusal.value.args[1]
    assert call.allocator.is_settled()
    assert Mapping(library).table() == TABLE
    assert library.native.voxelops_message() == b""


def test_the_other_statuses(library):
    with pytest.raises(Refused, match=r"DUPLICATE_COORDINATES.*row 1 repeats"):
        Mapping(library, COORDS[[0, 0]]).table()
    rows, index = torch.zeros(2, 1), torch.tensor([2])
    with pytest.raises(Refused, match=r"BAD_INDEX.*below 2"):
        library.run("gather", library.args("gather", rows, index, 0, None, True))
    with pytest.raises(Refused, match=r"BAD_VALUE.*reduce must be one of 'sum'"):
        library.run("scatter", library.args("scatter", rows[:1], index, 3, "most", False, True))
    wide = torch.zeros(0, 2**30)
    with pytest.raises(Refused, match="OUT_OF_MEMORY"):
        library.run("scatter", library.args("scatter", wide, index[:0], 2**30, None, False, True))


def test_a_misaligned_allocator(library):
    call = Mapping(library, allocator=Allocator(offset=16))
    with pytest.raises(Refused, match="must align to 64 bytes"):
        call.table()
    assert call.allocator.is_settled()


def test_an_arena_is_told_what_each_block_is_for(library):
    call = Mapping(library)
    call.context.release = type(call.context.release)()
    library.call("submanifold_map", call.context, call.args, call.results)
    blocks = dict(zip(call.allocator.purposes, call.allocator.live, strict=True))
    assert set(blocks) == {library.constants["VOXELOPS_SCRATCH"], 0, 1}
    assert [blocks[0], blocks[1]] == [call.results.table.data, call.results.report.data]
    library.call("release", call.context, call.results.table)
    assert (call.results.table.data, call.results.report.data) == (None, blocks[1])


def test_a_caller_of_an_earlier_release_has_shorter_structs(library):
    call = Mapping(library, COORDS[[0, 0]])
    call.args.struct_size = type(call.args).check.offset
    call.results.struct_size = type(call.results).report.offset
    call.results.report.rank = 77
    assert len(call.table()) == 2  # duplicates pass without `check`
    assert call.results.report.rank == 77


@pytest.mark.parametrize("name", ["context", "args"])
def test_a_caller_of_a_later_release_is_served_until_it_uses_something_new(library, name):
    call = Mapping(library)
    grown = getattr(call, name)
    ctypes.resize(grown, grown.struct_size + 8)
    newest = ctypes.c_int64.from_address(ctypes.addressof(grown) + grown.struct_size)
    grown.struct_size, newest.value = grown.struct_size + 8, 0
    assert call.table() == TABLE
    newest.value = 1
    with pytest.raises(Refused, match=f"UNSUPPORTED.*{name} sets a field"):
        call.table()


def test_no_struct_has_padding(library):
    for name in library.interface["structs"]:
        kind = library.types[name]
        assert sum(ctypes.sizeof(field) for _, field in kind._fields_) == ctypes.sizeof(kind), name


def test_each_thread_has_its_own_message(library):
    together = threading.Barrier(4)

    def message(site):
        with pytest.raises(Refused):
            Mapping(library, torch.tensor([[0, site]])).table()
        together.wait(60)
        return library.native.voxelops_message().decode()[-7:]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(message, range(10, 14))) == [f"[0, {n}]" for n in range(10, 14)]


def test_threads_that_share_a_cache_keep_one_plan(library):
    features, weight = torch.randn(3000, 8), torch.randn(8, 8, 9)
    table = torch.randint(-1, 3000, (3000, 9), dtype=torch.int32)
    values = features, weight, None, table, 8, "oik", 1, False, False, False
    args, allocator = library.args("sparse_conv", *values), Allocator()
    (expected,) = library.run("sparse_conv", args)
    with library.cache() as args.table.cache, ThreadPoolExecutor(4) as pool:
        runs = pool.map(lambda _: library.run("sparse_conv", args, allocator, threads=2), range(16))
        assert all(torch.equal(out, expected) for (out,) in runs)
        assert len(allocator.live) == 1
    assert allocator.is_settled()

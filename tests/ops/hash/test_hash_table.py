"""HashTable against a dict."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from voxelops import HashTable

TYPES = [
    (torch.int32, torch.int32),
    (torch.int64, torch.float32),
    (torch.uint32, torch.float64),
    (torch.uint64, torch.uint64),
]


def contents(table):
    return list(zip(*(part.tolist() for part in table.items()), strict=True))


@pytest.mark.parametrize(("key_dtype", "value_dtype"), TYPES)
def test_follows_a_dict_while_growing(device, key_dtype, value_dtype):
    rng = np.random.default_rng(0)
    kind = np.dtype(str(key_dtype).removeprefix("torch."))
    limits = np.iinfo(kind)
    edges = np.array([limits.min, limits.max, 0, 1], kind)
    pool = np.concatenate([edges, ~edges, rng.integers(limits.min, limits.max, 1500, kind)])

    def draw(n):
        keys = torch.from_numpy(rng.choice(pool, n)).to(device)
        return keys, torch.randint(1, 1000, (n,), device=device).to(value_dtype)

    table, expected = HashTable(key_dtype, value_dtype, device=device), {}
    for n in (0, 1, 7, 8, 100, 2000, 30, 3000):
        keys, values = draw(n)
        table.insert(keys, values)
        expected.update(zip(keys.tolist(), values.tolist(), strict=True))

        keys, values = draw(300)
        assert table.update(keys, values).tolist() == [key in expected for key in keys.tolist()]
        pairs = zip(keys.tolist(), values.tolist(), strict=True)
        expected.update({key: value for key, value in pairs if key in expected})

        values, found = table.query(torch.from_numpy(pool).to(device))
        assert found.tolist() == [key in expected for key in pool.tolist()]
        assert values.tolist() == [expected.get(key, 0) for key in pool.tolist()]
        assert len(table) == len(expected)
        assert contents(table) == list(expected.items())
    table.assign_arange_()
    assert contents(table) == [(key, rank) for rank, key in enumerate(expected)]


def test_keys_without_values_and_clearing(device):
    table = HashTable(torch.int64, torch.int32, capacity=100, device=device)
    keys = torch.tensor([5, -1, 5, 9], device=device)
    table.insert(keys[:2], torch.tensor([7, 8], dtype=torch.int32, device=device))
    table.insert(keys)
    before = table.items()
    assert contents(table) == [(5, 7), (-1, 8), (9, 0)]
    table.clear()
    assert len(table) == 0
    assert not table.query(keys)[1].any()
    table.insert(keys[3:].expand(50))
    assert contents(table) == [(9, 0)]
    assert [part.tolist() for part in before] == [[5, -1, 9], [7, 8, 0]]


@pytest.mark.parametrize("shift", [0, 16, 47])
def test_a_full_table_of_patterned_keys(device, threads, shift):
    threads(3)
    keys = torch.arange(1 << 15, device=device) << shift
    table = HashTable(torch.int64, torch.int64, device=device)
    table.insert(keys, -keys)
    values, found = table.query(torch.cat([keys, ~keys]))
    assert torch.equal(values, torch.cat([-keys, 0 * keys]))
    assert found.tolist() == [True] * len(keys) + [False] * len(keys)


def test_float_keys_compare_by_bits(device):
    table = HashTable(torch.float32, torch.int32, device=device)
    table.insert(torch.tensor([0.0, -0.0, float("nan"), float("nan")], device=device))
    assert len(table) == 3


@pytest.mark.parametrize(("key_dtype", "value_dtype"), TYPES)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda table: pickle.loads(pickle.dumps(table))])
def test_copies_are_independent(clone, key_dtype, value_dtype):
    table = HashTable(key_dtype, value_dtype)
    assert len(clone(table)) == 0
    table.insert(torch.tensor([3, 1], dtype=key_dtype), torch.tensor([4, 5], dtype=value_dtype))
    twin = clone(table)
    table.clear()
    assert contents(twin) == [(3, 4), (1, 5)]
    assert (twin.key_dtype, twin.value_dtype) == (key_dtype, value_dtype)


def test_bad_input_leaves_the_table_alone():
    table, keys = HashTable(torch.int64, torch.float32), torch.tensor([1, 2])
    table.insert(keys[:1])
    with pytest.raises(TypeError, match="keys must have dtype"):
        table.insert(keys.int())
    with pytest.raises(TypeError, match="values must have dtype"):
        table.insert(keys, keys)
    with pytest.raises(ValueError, match="values must have 2 rows"):
        table.update(keys, torch.ones(3))
    with pytest.raises(ValueError, match="keys must be on cpu"):
        table.query(keys.to("meta"))
    with pytest.raises(ValueError, match="at most"):
        table.insert(keys[:1].expand(2**31))
    with pytest.raises(TypeError, match="key_dtype"):
        HashTable(torch.int16, torch.int32)
    with pytest.raises(ValueError, match="device"):
        HashTable(torch.int32, torch.int32, device="nowhere")
    assert contents(table) == [(1, 0)]


def test_inserts_from_several_threads():
    with torch.inference_mode():
        table = HashTable(torch.int64, torch.int64)
    parts = torch.arange(80_000).chunk(16)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(table.insert, parts, parts))
    assert torch.equal(table.query(torch.arange(80_000))[0], torch.arange(80_000))


def test_only_inserting_waits_for_the_device(count_syncs):
    table, keys = HashTable(torch.int64, torch.int64, device="cuda"), torch.arange(100).cuda()
    assert count_syncs(lambda: table.insert(keys, keys)) == 1
    assert count_syncs(lambda: (table.query(keys), table.update(keys, keys))) == 0

"""Inputs that reach each branch of the CPU's vector searches, trees and partitions."""

import itertools

import numpy as np
import pytest
import torch

from tests.support import references
from voxelops import KernelMap, kernel_map, sparse_conv


def linked(coords, outputs, kernel, stride, padding):
    """The [K, M] table, by a binary search of NumPy's for each offset."""

    def keys(rows):
        return ((rows[:, 0] << 18 | rows[:, 1] + 9) << 18 | rows[:, 2] + 9) << 18 | rows[:, 3] + 9

    known = keys(coords)
    order, table = known.argsort(), []
    ordered = known[order]
    for offset in itertools.product(*map(range, kernel)):
        wanted = keys(outputs * [1, *[stride] * 3] + [0, *np.subtract(offset, padding)])
        at = np.searchsorted(ordered, wanted).clip(max=len(known) - 1)
        table.append(np.where(ordered[at] == wanted, order[at], -1))
    return np.array(table)


def clusters(rng, count, extent, size):
    """Distinct sites in dense blobs and between them, shuffled."""
    centres = rng.integers(0, [2, *[extent - size] * 3], (12, 4))
    blobs = centres[rng.integers(12, size=count)] + rng.integers(0, [1, *[size] * 3], (count, 4))
    lone = rng.integers(0, [2, *[extent] * 3], (count // 20, 4))
    return rng.permutation(np.unique(np.concatenate([blobs, lone]), axis=0))


@pytest.mark.parametrize("extent", [40, 100_000], ids=["32-bit keys", "keys far apart"])
@pytest.mark.parametrize("kernel", [(3, 3, 3), (1, 3, 5), (3, 1, 1), (1, 1, 9)], ids=str)
def test_submanifold_windows(isa, extent, kernel):
    coords = clusters(np.random.default_rng(0), 3000, extent, 8)
    mapped = kernel_map(torch.from_numpy(coords), (extent,) * 3, kernel, kind="submanifold")
    assert np.array_equal(
        mapped.neighbors, linked(coords, coords, kernel, 1, np.array(kernel) // 2)
    )


@pytest.mark.parametrize("extent", [60, 900, 100_000], ids=["one level", "a few", "many"])
@pytest.mark.parametrize(("count", "workers"), [(2000, 1), (50_000, 1), (50_000, 5)])
def test_strided_outputs_are_ranked(threads, extent, count, workers):
    threads(workers)
    coords = clusters(np.random.default_rng(1), count, extent, 40)
    mapped = kernel_map(torch.from_numpy(coords), (extent,) * 3, 3, 2, 1)
    outputs = mapped.out_coords.long().numpy()
    assert np.array_equal(np.lexsort(outputs.T[::-1]), np.arange(len(outputs)))
    assert np.diff(outputs, axis=0).any(1).all()
    table = linked(coords, outputs, (3, 3, 3), 2, 1)
    assert np.array_equal(mapped.neighbors, table)
    assert (table >= 0).any(0).all()
    # An odd coordinate reaches two outputs, unless it is the last.
    reached = 1 + (coords[:, 1:] % 2) * (coords[:, 1:] < extent - 1)
    assert (table >= 0).sum() == reached.prod(1).sum()


@pytest.mark.parametrize("batch_size", [2, 2**30])
@pytest.mark.parametrize("kind", ["regular", "transposed"])
def test_links_are_listed_alike_by_every_instruction_set(isa, kind, batch_size):
    coords = references.random_sites(np.random.default_rng(2), (19, 23), 150)
    window = (5, 3), (2, 3), (2, 0), (1, 2)
    mapped = kernel_map(coords, (19, 23), *window, kind=kind, batch_size=batch_size)
    outputs, table = references.kernel_map(coords, mapped.out_shape, kind, *window)
    assert np.array_equal(mapped.out_coords, outputs)
    assert np.array_equal(mapped.neighbors, table)


@pytest.mark.parametrize(
    ("offsets", "rows"), [(1, 33), (3, 300), (5, 64), (9, 257), (27, 300), (1025, 5), (2100, 5)]
)
def test_plans_and_reverse_tables_of_any_width(isa, offsets, rows):
    table = torch.rand(offsets, rows).argsort(1).int()
    table[torch.rand(offsets, rows) < 0.6] = -1
    sites = torch.nn.functional.pad(torch.arange(rows)[:, None], (1, 0))
    mapped = KernelMap(table, sites, (rows,), sites, (rows,), offsets)
    k, outputs = (table >= 0).nonzero().T
    reverse = torch.full_like(table, -1).index_put((k, table[k, outputs]), outputs.int())
    assert torch.equal(mapped.reverse, reverse)
    features, weight = (
        torch.randint(9, (rows, 1)).float(),
        torch.randint(9, (1, 1, offsets)).float(),
    )
    expected = (features[table, 0] * (table >= 0) * weight[0].T).sum(0)
    assert torch.equal(sparse_conv(features, weight, mapped)[:, 0], expected)

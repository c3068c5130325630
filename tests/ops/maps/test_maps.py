import copy
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.support import references
from tests.support.scans import WORKLOADS
from voxelops import KernelMap, kernel_map, sparse_conv

KINDS = ["submanifold", "regular", "transposed"]


def random_map(device, kind, seed):
    rng = np.random.default_rng(seed)
    window, shape = references.random_window(rng, seed % 4 + 1, kind)
    coords = references.random_sites(rng, shape, rng.choice([1, 30, 150]))
    batch_size = [None, 2, 2**30][seed % 3]  # the last needs 64-bit keys
    mapped = kernel_map(coords.to(device), shape, kind=kind, batch_size=batch_size, **window)
    return coords, shape, window, mapped


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(24))
def test_every_member_matches_the_reference(device, kind, seed):
    coords, shape, window, mapped = random_map(device, kind, seed)
    ones = torch.ones(1, 1, *shape), torch.ones(1, 1, *window["kernel_size"])
    dense = references.dense_conv(*ones, None, 1, kind == "transposed", **window)
    assert mapped.out_shape == dense.shape[2:]
    sizes = (window[name] for name in ("kernel_size", "stride", "padding", "dilation"))
    out_coords, table = references.kernel_map(coords, mapped.out_shape, kind, *sizes)
    assert np.array_equal(mapped.out_coords.cpu(), out_coords)
    assert np.array_equal(mapped.neighbors.cpu(), table)

    reverse = np.full((len(table), len(coords)), -1)
    offsets, outputs = np.nonzero(table >= 0)
    reverse[offsets, table[offsets, outputs]] = outputs
    assert np.array_equal(mapped.reverse.cpu(), reverse)

    pairs, counts = (t.cpu().numpy() for t in mapped.pairs())
    assert pairs.dtype == counts.dtype == np.int32
    for k, count in enumerate(counts):
        inputs = np.flatnonzero(reverse[k] >= 0)
        assert np.array_equal(pairs[:, k, :count], [inputs, reverse[k, inputs]])
        assert (pairs[:, k, count:] == -1).all()

    bits = np.unpackbits(mapped.masks().cpu().numpy().view(np.uint8), axis=1, bitorder="little")
    assert np.array_equal(bits, np.pad(table.T >= 0, ((0, 0), (0, -len(table) % 32))))

    inverse = mapped.inverse()
    assert inverse.out_shape == shape
    assert np.array_equal(inverse.out_coords.cpu(), coords)
    assert np.array_equal(inverse.neighbors.cpu(), reverse)
    assert np.array_equal(inverse.reverse.cpu(), table)


@pytest.mark.parametrize("count", [1, 3])
def test_submanifold_map_of_a_scan(isa, threads, count):
    threads(count)
    coords, shape = WORKLOADS["street"].voxels().coords, WORKLOADS["street"].grid.shape
    expected = references.neighbors(coords, shape, coords, (3, 3, 3), (1, 1, 1), (1, 1, 1))
    for batch_size in (1, 1000):
        mapped = kernel_map(coords, shape, 3, kind="submanifold", batch_size=batch_size)
        assert torch.equal(mapped.neighbors, expected)


def test_strided_map_of_a_scan(device, threads):
    threads(3)
    coords, shape = WORKLOADS["kitti"].voxels().coords, WORKLOADS["kitti"].grid.shape
    mapped = kernel_map(coords.to(device), shape, 3, 2, 1)
    window = (3,) * 3, (2,) * 3, (1,) * 3, (1,) * 3
    out_coords, table = references.kernel_map(coords, mapped.out_shape, "regular", *window)
    assert np.array_equal(mapped.out_coords.cpu(), out_coords)
    assert np.array_equal(mapped.neighbors.cpu(), table)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[0, 1, 1, 1], [0, 1, 1, 2], [0, 1, 1, 1]], r"row 2 repeats \[0, 1, 1, 1\]"),
        ([[0, 0, 0, 2], [0, 0, 1, -1]], r"row 1 is \[0, 0, 1, -1\]"),
        ([[0, 4, 0, 0]], r"spatial_shape \(4, 4, 4\)"),
        ([[1, 1, 1, 1], [1, 1, 1, 2]], "batch_size 1, but row 0"),
        ([[0, 2**32, 0, 0]], "4294967296"),
    ],
)
def test_bad_coordinates(device, kind, rows, message):
    coords = torch.tensor(rows, device=device)
    with pytest.raises(ValueError, match=message):
        kernel_map(coords, (4, 4, 4), 3, kind=kind, batch_size=1)
    unchecked = kernel_map(coords, (4, 4, 4), 3, kind=kind, batch_size=1, check=False)
    inside = [i for i, row in enumerate(rows) if row[0] == 0 and 0 <= min(row) <= max(row) < 4]
    assert set(unchecked.neighbors.unique().tolist()) <= {-1, *inside}


@pytest.mark.parametrize("kind", KINDS)
def test_unchecked_duplicates_link_their_last_row(device, kind):
    coords = torch.randint(6, (60, 3)) * torch.tensor([0, 1, 1])
    last = torch.tensor(sorted({tuple(row): i for i, row in enumerate(coords.tolist())}.values()))
    mapped = kernel_map(coords.to(device), (6, 6), 3, padding=1, kind=kind, check=False)
    _, table = references.kernel_map(coords[last], (6, 6), kind, (3, 3), *[(1, 1)] * 3)
    expected = torch.full(mapped.neighbors.shape, -1)
    outputs = last if kind == "submanifold" else slice(None)
    expected[:, outputs] = torch.cat([last, torch.tensor([-1])])[table]
    assert np.array_equal(mapped.neighbors.cpu(), expected)


def test_duplicates_that_reach_no_output_still_raise(device):
    with pytest.raises(ValueError, match="duplicates"):
        kernel_map(torch.tensor([[0, 1], [0, 1]], device=device), (4,), 1, 2)


def test_negative_batch_index_raises(device):
    with pytest.raises(ValueError, match="row 0"):
        kernel_map(torch.tensor([[-1, 1]], device=device), (4,), 1)


@pytest.mark.parametrize("kind", KINDS)
def test_empty(device, kind):
    mapped = kernel_map(torch.empty(0, 3, dtype=torch.int32, device=device), (5, 5), 3, kind=kind)
    members = mapped.out_coords, mapped.neighbors, mapped.reverse, mapped.masks(), *mapped.pairs()
    assert [t.shape for t in members] == [(0, 3), (9, 0), (9, 0), (0, 1), (2, 9, 0), (9,)]


@pytest.mark.parametrize("kind", KINDS)
def test_at_most_one_sync(count_syncs, kind):
    coords = references.random_sites(np.random.default_rng(0), (6, 6), 20).cuda()
    assert count_syncs(lambda: kernel_map(coords, (6, 6), 3, kind=kind)) == 1
    unchecked = count_syncs(lambda: kernel_map(coords, (6, 6), 3, kind=kind, check=False))
    assert unchecked == (kind != "submanifold")


@pytest.mark.parametrize("kind", KINDS)
def test_pickle_and_copy(device, kind):
    *_, mapped = random_map(device, kind, 2)
    for twin in (pickle.loads(pickle.dumps(mapped)), copy.deepcopy(mapped)):
        for name in ("neighbors", "reverse", "in_coords", "out_coords", "out_shape", "transposed"):
            assert_close(getattr(twin, name), getattr(mapped, name))


def test_inverse_keeps_the_sites_that_were_mapped():
    coords = torch.tensor([[0, 3]], dtype=torch.int32)
    mapped = kernel_map(coords, (4,), 2, 2)
    coords.zero_()
    assert mapped.inverse().out_coords.tolist() == [[0, 3]]


def test_hand_made_and_edited_maps(device):
    sites = torch.tensor([[0, 0], [0, 1]], device=device)
    features, weight = sites[:, 1:] + 1.0, torch.ones(1, 1, 1, device=device)

    def made(rows):
        return KernelMap(torch.tensor([rows], device=device).int(), sites, [2], sites, [2], 1)

    mapped = made([1, -1])
    assert sparse_conv(features, weight, mapped).tolist() == [[2], [0]]
    mapped.neighbors[0, 1] = 0
    assert sparse_conv(features, weight, mapped).tolist() == [[2], [1]]
    mapped.neighbors[0, 1] = 7
    with pytest.raises(IndexError, match="rows below 2, got 7"):
        sparse_conv(features, weight, mapped)
    with pytest.raises(ValueError, match="twice"):
        made([1, 1])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((4, 4), {"kernel_size": 2, "kind": "submanifold"}, "must be odd"),
        ((4, 4), {"kernel_size": 3, "stride": 2, "kind": "submanifold"}, "stride must be 1"),
        ((4, 4), {"kernel_size": (3, 3, 3)}, "kernel_size must be an integer or 2"),
        ((4, 4), {"kernel_size": 3, "stride": 0}, "stride must be from 1"),
        ((4, 4), {"kernel_size": 5}, "output shape"),
        ((4, 4), {"kernel_size": 999}, "at most 32768 offsets"),
        ((4, 4), {"kernel_size": 3, "kind": "subm"}, "kind must be"),
        ((4, 4), {"kernel_size": 3, "kind": "transposed", "output_padding": 1}, "output_padding"),
        ((4, 4, 4), {"kernel_size": 3}, "coords must have 4 columns"),
        ((2**30, 2**30), {"kernel_size": 3, "batch_size": 99}, "limit is 63"),
    ],
)
def test_bad_arguments(shape, options, message):
    with pytest.raises(ValueError, match=message):
        kernel_map(torch.zeros(1, 3, dtype=torch.int32), shape, **options)

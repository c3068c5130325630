"""sort_by_key, count_bits and unique_coords against NumPy and Python."""

import numpy as np
import pytest
import torch

from voxelops import count_bits, sort_by_key, unique_coords

KINDS = [np.int32, np.uint32, np.int64, np.uint64]


def random_keys(kind, n):
    limits = np.iinfo(kind)
    keys = np.random.default_rng(0).integers(limits.min, limits.max, n, kind)
    keys[:3] = np.array([limits.max, limits.min, 0], kind)[:n]
    return keys


def assert_sorted(device, keys, mask=None):
    masked = keys if mask is None else keys & np.array(mask % 2**64, np.uint64).astype(keys.dtype)
    expected = np.argsort(masked, kind="stable")
    ordered, order = sort_by_key(torch.from_numpy(keys).to(device), mask=mask)
    np.testing.assert_array_equal(order.cpu().numpy(), expected, strict=True)
    np.testing.assert_array_equal(ordered.cpu().numpy(), keys[expected], strict=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [0, 1, 2, 100, 5000])
def test_sorts_stably(device, kind, n):
    keys = random_keys(kind, n)
    for variant in (keys, keys % 7, keys >> 28 << 28, ~(keys % 64 * 4), keys * 0 + 5):
        assert_sorted(device, variant)


@pytest.mark.parametrize("kind", KINDS)
def test_sorts_by_masked_bits(device, kind):
    top = 1 << (8 * np.dtype(kind).itemsize - 1)
    for mask in (0, 1, 0xF0F0, top, top | 6, 2 * top - 1, -1, -256):
        assert_sorted(device, random_keys(kind, 3000), mask)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_sorts_many_keys(threads, count, kind):
    threads(count)
    keys = random_keys(kind, 600_000)
    assert_sorted("cpu", keys)
    assert_sorted("cpu", np.where(keys % 8 > 0, keys % 1000, keys))
    for bits in (23, 24, 25, 31):
        assert_sorted("cpu", keys & (1 << bits) - 1)


def test_values_follow_their_keys_with_gradients(device):
    keys = torch.tensor([3, 0, -1, 0, 3, 0], device=device)[::2]
    values = torch.randn(3, 2, 2, device=device, requires_grad=True)
    _, ordered = sort_by_key(keys, values)
    assert torch.equal(ordered, values[[1, 0, 2]])
    ordered[0].sum().backward()
    assert values.grad.sum((1, 2)).tolist() == [0, 4, 0]


@pytest.mark.parametrize("kind", [*KINDS, np.int8, np.uint8, np.int16])
def test_counts_bits(device, isa, kind):
    words = random_keys(kind, 300).reshape(20, 15).T
    counts = count_bits(torch.from_numpy(words).to(device))
    modulus = 256**words.itemsize
    assert counts.dtype == torch.int32
    assert counts.tolist() == [[(w % modulus).bit_count() for w in row] for row in words.tolist()]
    assert count_bits(torch.tensor(7, device=device)).item() == 3


def assert_unique(device, coords):
    rows = [tuple(row) for row in coords.tolist()]
    kept = {row for row in rows if min(row) >= 0}
    assert_keeps(kept, coords, *unique_coords(coords.to(device), drop_negative=True))
    kept = {row for row in rows if set(row) != {-1}}
    kept = set(rows) if any(row[0] < 0 for row in kept) else kept
    assert_keeps(kept, coords, *unique_coords(coords.to(device)))


def assert_keeps(kept, coords, unique, inverse, counts):
    rows, expected = [tuple(row) for row in coords.tolist()], sorted(kept)
    places = {row: place for place, row in enumerate(expected)}
    assert unique.tolist() == [list(row) for row in expected]
    assert inverse.tolist() == [places.get(row, -1) for row in rows]
    assert torch.equal(counts.long(), inverse[inverse >= 0].bincount(minlength=len(expected)))
    assert (unique.dtype, unique.shape[1]) == (coords.dtype, coords.shape[1])


@pytest.mark.parametrize("columns", [1, 3, 5, 8])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_unique_rows_of_any_magnitude(device, columns, dtype):
    most = torch.iinfo(dtype).max
    for values in ([0], [-1], [0, 1, 2, 3, -1], [0, 255, 256], [0, 1, most, most // 2, -most - 1]):
        picks = torch.randint(len(values), (columns, 700))
        assert_unique(device, coords := torch.tensor(values, dtype=dtype)[picks].T)
        # With a batch index in front, and a row that marks a dropped point.
        coords[:, 0], coords[5] = coords[:, 0].clamp(min=0), -1
        assert_unique(device, coords)
    assert_unique(device, torch.zeros(0, columns, dtype=dtype))


@pytest.mark.parametrize("bits", [30, 31, 32, 62, 63, 64])
def test_unique_rows_at_word_boundaries(device, bits):
    widths = torch.tensor([bits // 2, bits - bits // 2])
    coords = (2**widths - 1) >> torch.randint(0, 3, (200, 2))
    coords[::9, 1] = -1
    assert_unique(device, coords)


def test_unique_rows_on_several_threads(threads):
    threads(3)
    assert_unique("cpu", torch.randint(-1, 40, (50_000, 3), dtype=torch.int32))


def test_waits_for_the_device(count_syncs):
    coords = torch.randint(0, 2000, (500, 4)).cuda()
    assert count_syncs(lambda: unique_coords(coords)) == 1
    assert count_syncs(lambda: sort_by_key(coords[:, 0], coords)) == 0


def test_bad_input():
    keys = torch.arange(4, dtype=torch.int32)
    with pytest.raises(TypeError, match="keys must have dtype"):
        sort_by_key(keys.float())
    with pytest.raises(ValueError, match="values must have 4 rows"):
        sort_by_key(keys, keys[:3])
    with pytest.raises(ValueError, match="mask must be from"):
        sort_by_key(keys, mask=2**32)
    with pytest.raises(ValueError, match="at most"):
        sort_by_key(keys[:1].expand(2**31))
    with pytest.raises(TypeError, match="x must have dtype"):
        count_bits(keys.float())
    with pytest.raises(ValueError, match="1 to 8 columns"):
        unique_coords(keys.new_zeros(4, 0))

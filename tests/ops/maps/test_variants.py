"""Each width of key and number of axes has its own kernels, as have the commonest windows."""

import numpy as np
import pytest
import torch

from tests.support import references
from voxelops import kernel_map

BATCH_SIZES = {"32-bit keys": 2, "64-bit keys": 2**30}
key_widths = pytest.mark.parametrize("batch_size", BATCH_SIZES.values(), ids=BATCH_SIZES)


@key_widths
@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("kind", "stride", "padding", "dilation"),
    [
        ("submanifold", 1, 1, 1),
        ("submanifold", 1, 2, 2),
        ("regular", 2, 0, 1),
        ("regular", 2, 3, 1),
    ],
)
def test_three_taps_on_each_axis(device, batch_size, ndim, kind, stride, padding, dilation):
    shape = (7, 4, 8, 5)[:ndim]
    coords = references.random_sites(np.random.default_rng(ndim), shape, 60)
    window = [(size,) * ndim for size in (3, stride, padding, dilation)]
    mapped = kernel_map(coords.to(device), shape, *window, kind=kind, batch_size=batch_size)
    out_coords, table = references.kernel_map(coords, mapped.out_shape, kind, *window)
    assert np.array_equal(mapped.out_coords.cpu(), out_coords)
    assert np.array_equal(mapped.neighbors.cpu(), table)


@key_widths
@pytest.mark.parametrize("rows", [1, 31, 1024, 1025, 32_768, 34_001])
def test_outputs_are_sorted_across_runs_and_merges(device, batch_size, rows):
    coords = references.random_sites(np.random.default_rng(rows), (300, 300), rows)
    mapped = kernel_map(coords.to(device), (300, 300), 1, batch_size=batch_size)
    order = torch.from_numpy(np.lexsort(coords.numpy().T[::-1]))
    assert torch.equal(mapped.out_coords.cpu(), coords[order])
    assert torch.equal(mapped.neighbors.cpu()[0], order.int())


def test_sites_whose_low_bits_agree(device):
    """Coarse levels of a lattice hold only multiples of their stride."""
    coords = references.random_sites(np.random.default_rng(0), (20, 20), 700) * torch.tensor(
        [1, 8, 8]
    )
    mapped = kernel_map(coords.to(device), (160, 160), 3, dilation=8, kind="submanifold")
    _, table = references.kernel_map(
        coords, (160, 160), "submanifold", (3, 3), (1, 1), None, (8, 8)
    )
    assert np.array_equal(mapped.neighbors.cpu(), table)

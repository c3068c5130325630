"""A map holds nothing of its caller's, so an edit on either side leaves the other alone."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import voxelops.compat.spconv.pytorch as spconv
from tests.support import references
from voxelops import KernelMap, kernel_map

SHAPE = (6, 5)


def members(mapped):
    inverse = mapped.inverse()
    sites = mapped.in_coords, mapped.out_coords, inverse.in_coords, inverse.out_coords
    return [*sites, mapped.neighbors, inverse.neighbors]


def hand_made(coords):
    neighbors = torch.arange(len(coords), dtype=torch.int32, device=coords.device)[None]
    return members(KernelMap(neighbors, coords, SHAPE, coords, SHAPE, 1))


def index_pairs(coords):
    window = [3, 3], [1, 1], [1, 1], [1, 1], [0, 0]
    return spconv.ops.get_indice_pairs(coords, 2, SHAPE, spconv.ConvAlgo.Native, *window, subm=True)


MAKERS = {
    "submanifold": lambda coords: members(kernel_map(coords, SHAPE, 3, kind="submanifold")),
    "regular": lambda coords: members(kernel_map(coords, SHAPE, 3, 2)),
    "pointwise": lambda coords: members(kernel_map(coords, SHAPE, 1)),
    "transposed": lambda coords: members(kernel_map(coords, SHAPE, 2, 2, kind="transposed")),
    "hand-made": hand_made,
    "get_indice_pairs": index_pairs,
}


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("name", MAKERS)
def test_the_callers_coords_are_not_kept(device, name, dtype):
    coords = references.random_sites(np.random.default_rng(0), SHAPE, 12).to(device, dtype)
    tensors = list(MAKERS[name](coords))
    before = [tensor.clone() for tensor in tensors]
    coords.zero_()
    assert_close(tensors, before)


@pytest.mark.parametrize("name", ["submanifold", "hand-made"])
def test_an_array_is_not_kept(name):
    coords = references.random_sites(np.random.default_rng(0), SHAPE, 12)
    array, neighbors = coords.numpy().copy(), np.arange(12, dtype=np.int32)[None]
    if name == "submanifold":
        mapped = kernel_map(array, SHAPE, 1, kind=name)
    else:
        mapped = KernelMap(neighbors, array, SHAPE, array, SHAPE, 1)
    array[:], neighbors[:] = 0, -1
    assert_close([mapped.in_coords, mapped.out_coords], [coords, coords])
    assert mapped.neighbors.tolist() == [list(range(12))]

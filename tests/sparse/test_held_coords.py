"""A layer notices every edit of the coordinates that a caller holds, however they are laid out."""

import pytest
import torch

from voxelops import SparseTensor, nn

LAYOUTS = {
    "contiguous": lambda coords: coords,
    "int64": lambda coords: coords.long(),
    "strided": lambda coords: coords.T.contiguous().T,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_of_the_last_entry_through_numpy(layout):
    coords = LAYOUTS[layout](torch.tensor([[0, 0], [0, 1], [0, 2]], dtype=torch.int32))
    x, layer = SparseTensor(torch.ones(3, 1), coords, [9], 1), nn.SubMConv1d(1, 1, 3, bias=False)
    torch.nn.init.ones_(layer.weight)
    assert layer(x).features.flatten().tolist() == [2, 3, 2]
    coords.numpy()[-1, -1] = 8
    assert layer(x).features.flatten().tolist() == [2, 2, 1]

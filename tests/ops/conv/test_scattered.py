"""Large inputs in no spatial order, whose rows the CPU visits in patches."""

import pytest
import torch

import voxelops
from voxelops import nn

SHAPE = (8, 128, 128)


def shuffled(rows=33_001):
    cells = torch.randperm(8 * 128 * 128, generator=torch.Generator().manual_seed(0))[:rows]
    return torch.stack([cells * 0, *torch.unravel_index(cells, SHAPE)], 1).int()


def by_offsets(features, weight, neighbors):
    padded = torch.nn.functional.pad(features, (0, 0, 0, 1))
    return sum(padded[rows] @ weight.flatten(2)[:, :, k].T for k, rows in enumerate(neighbors))


@pytest.mark.parametrize("mirrored", [True, False])
def test_results_and_gradients(mirrored):
    coords = shuffled()
    mapped = voxelops.kernel_map(coords, SHAPE, (1, 3, 5), kind="submanifold")
    if not mirrored:  # links that follow no geometry
        links = torch.randint(-len(coords), len(coords), (15, 1)) + torch.arange(len(coords))
        links = torch.where(torch.rand(links.shape) < 0.4, links % len(coords), -1).int()
        mapped = voxelops.KernelMap(links, coords, SHAPE, coords, SHAPE, (1, 3, 5))
    # Small integers, whose sums are exact in any order.
    sizes = (len(coords), 64), (67, 64, 1, 3, 5), (len(coords), 67)
    features, weight, grad = (torch.randint(-2, 3, size).float() for size in sizes)
    inputs = features.requires_grad_(), weight.requires_grad_()
    ours, expected = voxelops.sparse_conv(*inputs, mapped), by_offsets(*inputs, mapped.neighbors)
    results = [(out, *torch.autograd.grad(out, inputs, grad)) for out in (ours, expected)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_frozen_block_has_the_bits_of_sorted_rows(dtype):
    coords = shuffled()
    ordered, rows = coords.unique(dim=0, return_inverse=True)
    block = nn.SparseSequential(nn.Residual(nn.SubMConv3d(64, 64, 3)), torch.nn.ReLU())
    frozen, features = voxelops.freeze(block.to(dtype)), torch.randn(len(coords), 64).to(dtype)
    expected = frozen(voxelops.SparseTensor(features, ordered, SHAPE, 1)).features[rows]
    out = frozen(voxelops.SparseTensor(features[rows], coords, SHAPE, 1)).features
    assert torch.equal(out, expected)

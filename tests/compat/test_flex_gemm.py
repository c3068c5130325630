"""FlexGEMM, against torch's dense functions."""

import pytest
import torch

from tests.compat.comparing import on, same, same_with_gradients
from voxelops.compat.flex_gemm.ops import grid_sample, serialize, spconv

SHAPE = torch.Size([2, 3, 4, 5, 6])


@pytest.fixture
def coords():
    found = (torch.rand(2, 4, 5, 6) < 0.3).nonzero().int()
    return found[torch.randperm(len(found))]


def dense(features, coords):
    grid = features.new_zeros(2, 4, 5, 6, features.shape[1])
    return grid.index_put(tuple(coords.T), features).movedim(4, 1)


def convolved(coords, sites, *window):
    def rule(x, weight, bias):
        out = torch.conv3d(dense(x, coords), weight.permute(0, 4, 1, 2, 3), bias, *window)
        return out.movedim(1, 4)[tuple(sites.T)]

    return rule


def operands(coords):
    return [torch.randn(shape).double() for shape in ((len(coords), 3), (2, 3, 1, 3, 3), (2,))]


def test_submanifold_convolution_and_its_cache(device, coords):
    sites, caches = coords.to(device), [None]

    def function(x, weight, bias):
        given = sites, SHAPE, weight, bias, caches[-1], (1, 1, 2)
        out, cache = spconv.sparse_submanifold_conv3d(x, *given)
        caches.append(cache)
        return out

    for _ in range(2):
        rule = convolved(coords, coords, 1, (1, 0, 2), (1, 1, 2))
        same_with_gradients(device, function, rule, *operands(coords))
    assert caches[1] is caches[2]


@pytest.mark.parametrize("given", [False, True])
def test_strided_convolution(device, coords, given):
    window = (2, 1, 2), (1, 0, 1), (1, 1, 1)
    reached = torch.conv3d(
        dense(torch.ones(len(coords), 1), coords), torch.ones(1, 1, 3, 1, 3), None, *window
    )
    sites = (reached[:, 0] >= 0).nonzero().flip(0)[::2] if given else reached[:, 0].nonzero()

    def function(x, weight, bias):
        wanted = sites.int().to(device) if given else None
        out, found, _ = spconv.sparse_conv3d(
            x, coords.to(device), SHAPE, weight, bias, None, wanted, *window
        )
        same(found, sites.int())
        return out

    same_with_gradients(device, function, convolved(coords, sites, *window), *operands(coords))


@pytest.mark.parametrize("mode", ["nearest", "trilinear"])
def test_sampling_a_grid(device, coords, mode):
    places = (torch.randint(7 * 64, (2, 200, 3)) + 0.5) / 64 - int(mode == "trilinear")
    sites, grid = on(device, coords, places)

    def read(x):
        unit = (places / torch.tensor(SHAPE[2:]) * 2 - 1).flip(2)[:, None, None].double()
        kind = mode.replace("tri", "bi")
        return torch.nn.functional.grid_sample(
            dense(x.double(), coords), unit, kind, align_corners=False
        )[:, :, 0, 0].mT

    def rule(x):
        return (read(x) / read(torch.ones_like(x)).clamp(min=1e-12)).float()

    x = torch.randn(len(coords), 3)
    same_with_gradients(
        device, lambda x: grid_sample.grid_sample_3d(x, sites, SHAPE, grid, mode), rule, x
    )


def test_what_is_not_supported_says_so(coords):
    with pytest.raises(NotImplementedError, match="does not have flex_gemm's encode_seq"):
        serialize.encode_seq(coords, SHAPE)

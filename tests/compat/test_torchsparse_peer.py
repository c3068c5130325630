"""The drop-in beside a CPU build of torchsparse 1.4, where one is installed.

There is one cloud, because that build hashes every row with the first one's batch index.
"""

import importlib

import numpy as np
import pytest
import torch

pytest.importorskip("torchsparse.backend")
if not importlib.import_module("torchsparse").__version__.startswith("1.4"):
    pytest.skip("torchsparse 1.4 is not installed", allow_module_level=True)


def cloud(stride):
    rng = np.random.default_rng(0)
    cells = rng.permutation(np.unique(rng.integers(-5, 4, (200, 3)), axis=0)) * stride
    coords = torch.from_numpy(np.pad(cells, ((0, 0), (0, 1)))).int()
    return torch.from_numpy(rng.normal(size=(len(coords), 3))).float(), coords


def agree(run):
    """`run(module)` gives equal results on both, where `module` imports by the peer's name."""
    outcomes = []
    for prefix in ("voxelops.compat.torchsparse", "torchsparse"):
        torch.manual_seed(0)
        outcomes.append(run(lambda name="", at=prefix: importlib.import_module(at + name)))
    torch.testing.assert_close(*outcomes, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("start", [1, 2])
@pytest.mark.parametrize(
    "window",
    [(1, 1), (2, 1), (2, 2), (3, 1), (3, 1, 2), (3, 2), (3, 3), (5, 1), ((3, 1, 2), (1, 1, 2))],
    ids=str,
)
def test_convolution_and_back(window, start):
    def run(module):
        conv, (features, coords) = module(".nn").Conv3d, cloud(start)
        down, up = conv(3, 4, *window, bias=True), conv(4, 2, *window, transposed=True)
        x = module().SparseTensor(features, coords, start)
        x.cmaps[x.s] = coords
        y = down(x)
        z = up(y)
        return down.state_dict(), up.state_dict(), [(t.F, t.C, t.s) for t in (y, z)]

    agree(run)


@pytest.mark.parametrize("stride", [1, 2])
def test_from_points_to_voxels_and_back(stride):
    def run(module):
        f, (features, coords) = module(".nn.functional"), cloud(1)
        points = coords + torch.rand(len(coords), 4) * torch.tensor([1, 1, 1, 0])
        cells = ((points / stride).floor() * stride).int()
        voxels = cells.unique(dim=0)
        index = f.sphashquery(f.sphash(cells), f.sphash(voxels))
        counts = f.spcount(index.int(), len(voxels))
        means = f.spvoxelize(features, index, counts)
        offsets = module(".nn.utils").get_kernel_offsets(2, stride, 1)
        corners = f.sphashquery(f.sphash(cells, offsets), f.sphash(voxels))
        weights = f.calc_ti_weights(points, corners, stride)
        back = f.spdevoxelize(means, corners.T.contiguous(), weights.T.contiguous())
        return f.sphash(cells), index, counts, means, offsets, corners, weights, back

    agree(run)


def test_quantizing():
    points = np.random.default_rng(0).normal(size=(300, 3))
    options = {"return_index": True, "return_inverse": True}
    agree(lambda module: module(".utils.quantize").sparse_quantize(points, 0.7, **options))

"""The drop-in beside the recorded results of a CPU build of torchsparse 1.4.

There is one cloud, because that build hashes every row with the first one's batch index.
"""

import importlib
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only

from tests.compat.recording import recording


@pytest.fixture(scope="module")
def peer():
    with recording("torchsparse", "1.4.0") as opened:
        yield opened


def cloud(stride):
    rng = np.random.RandomState(0)
    cells = rng.permutation(np.unique(rng.randint(-3, 2, (40, 3)), axis=0)) * stride
    coords = torch.from_numpy(np.pad(cells, ((0, 0), (0, 1)))).int()
    return torch.from_numpy(rng.normal(size=(len(coords), 3))).float(), coords


@pytest.fixture
def agree(request, peer):
    """`agree(run)`: `run(module)` has the peer's results. `module` imports a part by its name."""

    def outcome(run, package):
        torch.manual_seed(0)
        results = run(lambda name="": importlib.import_module(package + name))
        return tree_map_only(np.ndarray, torch.from_numpy, results)

    def compare(run):
        outcomes = peer.both(request.node.name, partial(outcome, run))
        torch.testing.assert_close(*outcomes, rtol=1e-5, atol=1e-5)

    return compare


@pytest.mark.parametrize("start", [1, 2])
@pytest.mark.parametrize(
    "window",
    [(1, 1), (2, 1), (2, 2), (3, 1), (3, 1, 2), (3, 2), (3, 3), (5, 1), ((3, 1, 2), (1, 1, 2))],
    ids=str,
)
def test_convolution_and_back(agree, window, start):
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
def test_from_points_to_voxels_and_back(agree, stride):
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


def test_quantizing(agree):
    points = np.random.RandomState(0).normal(size=(100, 3))
    options = {"return_index": True, "return_inverse": True}
    agree(lambda module: module(".utils.quantize").sparse_quantize(points, 0.7, **options))

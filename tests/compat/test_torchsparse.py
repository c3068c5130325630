"""The torchsparse drop-in. Where the peer is installed, these tests run on it too."""

import importlib
import math
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.support import lattices
from tests.support.lattices import assert_same, floored, random_rows
from voxelops.compat import torchsparse as ours


@pytest.fixture(params=lattices.libraries("torchsparse"))
def ts(request, device):
    for part in ("nn.functional", "nn.utils", "utils.collate", "utils.quantize"):
        lattices.load(f"{request.param}.{part}", device)
    return importlib.import_module(request.param)


def tensor(ts, device, stride=1, **options):
    """The peer's CPU code is float32, and mixes batch elements up."""
    coords, features = random_rows(stride=stride, **options)
    if ts is not ours:
        coords, features = coords[coords[:, 0] == 0], features[coords[:, 0] == 0]
    features = features.float().to(device).requires_grad_()
    return ts.SparseTensor(features, coords.roll(-1, 1).to(device), stride)


def table(x):
    return lattices.table(x.C.roll(1, 1), x.F)


def kernel_of(size, stride):
    axes = [[(i - (k - 1) // 2) * stride for i in range(k)] for k in size]
    return lattices.offsets(axes, x_fastest=math.prod(size) % 2)


@pytest.mark.parametrize(
    ("start", "size", "stride"),
    [
        (1, (3, 3, 3), (1, 1, 1)),
        (2, (3, 1, 5), (1, 1, 1)),
        (1, (1, 1, 1), (1, 1, 1)),
        (2, (2, 2, 2), (2, 2, 2)),
        (1, (2, 3, 4), (2, 1, 4)),
        (1, (3, 3, 3), (3, 3, 3)),
        (2, (3, 3, 3), (2, 2, 2)),
    ],
)
@torch.backends.cudnn.flags(allow_tf32=False)
def test_convolution_and_back(ts, device, start, size, stride):
    x, kernel = tensor(ts, device, start, count=120), kernel_of(size, start)
    x.cmaps[x.s] = x.C
    down = ts.nn.Conv3d(2, 3, size, stride, bias=True).to(device)
    up = ts.nn.Conv3d(3, 2, size, stride, bias=True, transposed=True).to(device)
    shapes = {name: tuple(value.shape) for name, value in down.state_dict().items()}
    assert shapes == {"kernel": (len(kernel), 2, 3)[len(kernel) == 1 :], "bias": (3,)}
    assert ts.nn.utils.get_kernel_offsets(size, start).tolist() == [list(o[1:]) for o in kernel]

    y = down(x)
    outputs = floored(table(x), y.s)
    if stride == (2, 2, 2) != size:
        least = np.min(list(table(x)), 0)
        outputs = {s for s in lattices.reached(table(x), kernel, y.s) if (s >= least).all()}
    expected = lattices.convolved(table(x), outputs, kernel, down.kernel, down.bias)
    assert y.s == tuple(start * step for step in stride)
    assert list(table(y)) == (sorted(outputs) if max(stride) > 1 else list(table(x)))
    assert_same(table(y), expected, *([x.F] if ts is ours else []))
    z = up(y)
    assert (z.s, z.C.tolist()) == (x.s, x.C.tolist())
    expected = lattices.convolved(expected, table(x), kernel, up.kernel, up.bias, True)
    assert_same(table(z), expected, *([up.kernel] if ts is ours else []))


def test_hashes(ts, device):
    functional, coords = ts.nn.functional, tensor(ts, device).C

    def fnv(row):
        value = 14695981039346656037
        for entry in row:
            value = (value ^ entry % 2**32) * 1099511628211 % 2**64
        return value >> 60 ^ value % 2**60

    hashes, offsets = functional.sphash(coords), ts.nn.utils.get_kernel_offsets(2, device=device)
    assert hashes.tolist() == [fnv(row) for row in coords.tolist()]
    rows = {tuple(row): i for i, row in enumerate(coords.tolist())}
    expected = [[rows.get(lattices.moved(s, [*o, 0]), -1) for s in rows] for o in offsets.tolist()]
    found = functional.sphashquery(functional.sphash(coords, offsets), torch.cat([hashes, hashes]))
    assert found.tolist() == expected


def test_from_points_to_voxels_and_back(ts, device):
    functional, index = ts.nn.functional, torch.tensor([2, 0, 2, 3], device=device)
    counts = functional.spcount(torch.cat([index, index[:1] - 3]).int(), 4)
    assert (counts.dtype, counts.tolist()) == (torch.int32, [1, 0, 2, 1])
    points = torch.tensor([[1.0], [2], [4], [8]], device=device)
    voxels = functional.spvoxelize(points, index, counts)
    assert voxels.tolist() == [[2], [0], [2.5], [8]]

    places, corners = torch.randn(9, 4, device=device) * 5, torch.randint(-1, 4, (8, 9)).to(device)
    cube = torch.cartesian_prod(*[torch.arange(2, device=device)] * 3)[:, None]
    expected = (1 - (places[:, :3] / 2 % 1 - cube).abs()).prod(2) * (corners >= 0)
    weights = functional.calc_ti_weights(places, corners, 2)
    assert_close(weights, expected / expected.sum(0))
    blended = functional.spdevoxelize(voxels, corners.T, weights.T)
    assert_close(blended, (voxels[corners] * weights[..., None]).sum(0))


def test_layers_on_features(ts, device):
    x, nn = tensor(ts, device, channels=4), ts.nn
    parts = [x.F[x.C[:, 3] == b] for b in range(int(x.C[:, 3].max()) + 1)]
    assert_close(nn.GlobalAvgPool()(x), torch.stack([part.mean(0) for part in parts]))
    assert_close(nn.GlobalMaxPool()(x), torch.stack([part.amax(0) for part in parts]))
    normed = nn.GroupNorm(2, 4).to(device)(x).F[x.C[:, 3] == 0]
    assert_close(normed, torch.nn.functional.group_norm(parts[0].T[None], 2)[0].T)
    y = torch.nn.Sequential(nn.BatchNorm(8), nn.LeakyReLU(0.5)).to(device)(ts.cat([x, x + x]))
    plain = torch.nn.Sequential(torch.nn.BatchNorm1d(8), torch.nn.LeakyReLU(0.5)).to(device)
    assert_close(y.F, plain(torch.cat([x.F, 2 * x.F], 1)))
    inside = ((x.C[:, :3] >= -1) & (x.C[:, :3] < 3)).all(1)
    assert torch.equal(nn.SparseCrop((-1,) * 3, (3,) * 3)(x).C, x.C[inside])


def test_utils(ts):
    points = np.array([[0.3, 0, 1], [-0.1, 0, 1], [0.4, 0.1, 1.2]])
    found = ts.utils.quantize.sparse_quantize(points, 0.5, return_index=True, return_inverse=True)
    assert [part.tolist() for part in found] == [[[0, 0, 0], [1, 0, 0]], [1, 0], [1, 0, 1]]
    samples = [{"x": ts.SparseTensor(points[:2], found[0]), "n": i, "p": points} for i in range(2)]
    batch = ts.utils.collate.sparse_collate_fn(samples)
    assert batch["x"].C.tolist() == [[0, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [1, 0, 0, 1]]
    assert (batch["x"].C.dtype, batch["n"], batch["p"].shape) == (torch.int32, [0, 1], (2, 3, 3))


def test_duplicates_get_their_first_rows_result(device):
    x, layer = tensor(ours, device), ours.nn.Conv3d(2, 3).to(device)
    twice = ours.SparseTensor(torch.cat([x.F, x.F + 1]), torch.cat([x.C, x.C]))
    assert torch.equal(layer(twice).F, layer(x).F.repeat(2, 1))


def test_edited_coordinates_and_pickles_get_new_maps():
    x, down = tensor(ours, "cpu"), ours.nn.Conv3d(2, 2, 2, 2)
    up = ours.nn.Conv3d(2, 2, 2, 2, transposed=True)
    assert torch.equal(up(pickle.loads(pickle.dumps(down(x).detach()))).F, up(down(x)).F)
    x.C[:, 0] += 1
    assert torch.equal(down(x).F, down(ours.SparseTensor(x.F, x.C.clone())).F)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: ours.nn.Conv3d(2, 2)(x.F), TypeError, "must be a SparseTensor"),
        (lambda x: ours.nn.Conv3d(3, 2)(x), ValueError, "must have 3 channels"),
        (lambda x: ours.nn.Conv3d(2, 2)(ours.SparseTensor(x.F, x.C[:, :3])), ValueError, "4 col"),
        (lambda x: ours.nn.Conv3d(2, 2)(ours.SparseTensor(x.F[1:], x.C)), ValueError, "rows like"),
        (lambda x: ours.nn.Conv3d(2, 2, 2, 2, transposed=True)(x), ValueError, "earlier tensor"),
        (lambda x: ours.nn.functional.conv3d(x, x.F, 3), ValueError, r"\[27, Cin, Cout\]"),
        (lambda x: ours.nn.functional.spcount(x.C[:, 0], 1), IndexError, "index"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(tensor(ours, "cpu", 2))

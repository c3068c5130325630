"""torchsparse 2.1 against dense torch, and how a program's version is found."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional as dense
from torch.testing import assert_close

import voxelops
from tests.support import internals, lattices
from voxelops.compat import torchsparse as ts
from voxelops.compat.torchsparse.nn import Conv3d
from voxelops.compat.torchsparse.nn import functional as F
from voxelops.compat.torchsparse.utils.collate import sparse_collate
from voxelops.compat.torchsparse.utils.quantize import sparse_quantize

RANGE = (2, 9, 8, 7)
BOTH = r"1\.4, with coordinates \(x, y, z, batch\), or 2\.1, with \(batch, x, y, z\)"


@pytest.fixture(autouse=True)
def undecided(monkeypatch):
    internals.restart_torchsparse(monkeypatch)


def grid(device="cpu"):
    torch.manual_seed(0)
    mask = torch.rand(RANGE) < 0.2
    values = (torch.randn(*RANGE, 2).double() * mask[..., None]).to(device).requires_grad_()
    return values, mask.nonzero().int().to(device)


def at(values, coords):
    return values[coords.long().unbind(1)]


def dense_weight(layer):
    """[Cout, Cin, x, y, z]."""
    size, kernel = layer.kernel_size, layer.kernel
    if math.prod(size) % 2:
        return kernel.view(*size[::-1], *kernel.shape[-2:]).permute(4, 3, 2, 1, 0)
    return kernel.view(*size, *kernel.shape[-2:]).permute(4, 3, 0, 1, 2)


@pytest.mark.parametrize("bounded", [True, False])
@pytest.mark.parametrize(
    ("size", "stride", "padding"),
    [(3, 1, 1), (3, 2, 1), (3, 2, 0), (2, 2, 0), (1, 2, 0), ((3, 1, 2), (2, 1, 2), (1, 0, 0))],
)
def test_a_layer_and_its_transpose_equal_dense_ones(device, size, stride, padding, bounded):
    ts.use("2.1")
    values, coords = grid(device)
    down, up = (
        Conv3d(2, 2, size, stride, padding, transposed=back).to(device, torch.float64)
        for back in (False, True)
    )
    y = down(ts.SparseTensor(at(values, coords), coords, 1, RANGE if bounded else None))
    expected = dense.conv3d(values.movedim(-1, 1), dense_weight(down), None, stride, padding)
    ones = torch.ones(1, 1, *down.kernel_size)
    active = values.detach().cpu()[:, None, ..., 0].ne(0).float()
    sites = dense.conv3d(active, ones, None, stride, padding)[:, 0].nonzero()
    assert y.C.tolist() == (coords if stride == 1 else sites).tolist()
    assert y.spatial_range == ((2, *expected.shape[2:]) if bounded else None)
    both = y.F, at(expected.movedim(1, -1), y.C)
    assert_close(*both)
    leaves = values, down.kernel
    ours, theirs = (torch.autograd.grad(f.sin().sum(), leaves, retain_graph=True) for f in both)
    assert_close((at(ours[0], coords), ours[1]), (at(theirs[0], coords), theirs[1]))
    z = up(y)
    assert torch.equal(z.C, coords)
    if bounded:
        coarse = dense.pad(y.dense().movedim(-1, 1), (0, 1) * 3)
        back = dense.conv_transpose3d(
            coarse, dense_weight(up).transpose(0, 1), None, stride, padding
        )
        assert_close(z.F, at(back.movedim(1, -1), coords))
        assert z.spatial_range == RANGE


@pytest.mark.parametrize(("size", "downsample"), [(2, "spconv"), (3, "minkowski")])
def test_the_hashmap_mode_rounds_sites_down_and_centers_kernels(size, downsample):
    config = F.conv_config.get_default_conv_config().copy()
    config.kmap_mode, config.downsample_mode = "hashmap", downsample
    F.set_global_conv_config(config)
    values, coords = grid()
    layer = Conv3d(2, 3, size, 2).double()
    y = layer(ts.SparseTensor(at(values, coords), coords))
    assert torch.equal(y.C, (coords // torch.tensor([1, 2, 2, 2]).int()).unique(dim=0))
    padded = dense.pad(values.movedim(-1, 1), ((size - 1) // 2, 2) * 3)
    assert_close(y.F, at(dense.conv3d(padded, dense_weight(layer), None, 2).movedim(1, -1), y.C))


def test_a_generative_layer():
    values, coords = grid()
    layer = Conv3d(2, 2, 3, 2, transposed=True, generative=True, config={"kmap_mode": "hashmap"})
    x = ts.SparseTensor(at(values, coords).float(), coords, 2, (2, 99, 99, 99))
    y = layer(x)
    inputs = lattices.table(coords * torch.tensor([1, 2, 2, 2]), x.F)
    kernel = lattices.offsets([[-1, 0, 1]] * 3, x_fastest=True)
    sites = {site for site in lattices.reached(inputs, kernel, (1, 1, 1)) if min(site) >= 0}
    expected = lattices.convolved(inputs, sites, kernel, layer.kernel, torch.zeros(2))
    lattices.assert_same(lattices.table(y.C, y.F), expected)
    assert y.stride == (1, 1, 1)


@pytest.mark.parametrize("version", ["1.4", "2.1"])
def test_coordinates_that_fit_one_version_keep_their_scans_apart(device, version):
    rows = torch.tensor([[0, 50, 60, 70], [1, 50, 60, 70], [1, 51, 60, 70]], device=device).int()
    x = ts.SparseTensor(torch.ones(3, 1, device=device), rows.roll(-(version == "1.4"), 1))
    layer = Conv3d(1, 1).to(device)
    torch.nn.init.ones_(layer.kernel)
    assert layer(x).F[:, 0].tolist() == [1, 2, 2]
    assert F.global_max_pool(layer(x))[:, 0].tolist() == [1, 2]
    assert x.version == version


def test_what_fits_both_is_refused():
    values, coords = grid()
    x = ts.SparseTensor(at(values, coords).float(), coords)
    for call in (
        lambda: Conv3d(2, 2)(x),
        lambda: F.global_avg_pool(x),
        lambda: F.sphash(coords, coords[:2, 1:]),
        lambda: F.spdownsample(coords),
        lambda: sparse_collate([ts.SparseTensor(x.F, coords[:, 1:])]),
        lambda: sparse_quantize(np.ones((1, 3))),
    ):
        with pytest.raises(ValueError, match=BOTH):
            call()


@pytest.mark.parametrize(("version", "sign"), [("1.4", "kmaps"), ("2.1", "_caches")])
def test_one_scan_or_many_flat_ones_wait_for_the_program_to_tell(version, sign):
    coords = torch.nn.functional.pad((torch.rand(4, 6, 6) < 0.5).nonzero(), (0, 1)).int()
    features = torch.randn(len(coords), 2)
    model = torch.nn.Sequential(Conv3d(2, 2), Conv3d(2, 2, (2, 2, 1), (2, 2, 1)))
    y = model(ts.SparseTensor(features, coords))
    for read in (lambda: y.F, lambda: y.C, lambda: ts.nn.ReLU()(y), lambda: pickle.dumps(y)):
        with pytest.raises(ValueError, match=BOTH):
            read()
    getattr(y, sign)
    expected = model(ts.SparseTensor(features, coords, version=version))
    assert_close((y.F, y.C), (expected.F, expected.C))


def test_a_layers_arguments_tell_its_version():
    assert Conv3d(2, 2, 3, 1, 0, 1, True).version == Conv3d(2, 2, padding=1).version == "2.1"
    older = Conv3d(2, 2, 3, 1, 1, True)
    assert older.version == "1.4"
    assert older.bias is not None
    with pytest.raises(ValueError, match=r"1\.4 got a tensor of torchsparse 2\.1"):
        older(ts.SparseTensor(torch.ones(1, 2), torch.zeros(1, 4).int(), 1, RANGE))
    ts.use("1.4")
    with pytest.raises(TypeError, match=r"1\.4 takes dilation, bias, transposed"):
        Conv3d(2, 2, padding=1)


@pytest.mark.parametrize(("installed", "version"), [("1.4.0", "1.4"), ("2.1.0+cu118", "2.1")])
def test_an_installed_torchsparse_picks_the_version(tmp_path, monkeypatch, installed, version):
    (info := tmp_path / "torchsparse-0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: torchsparse\nVersion: {installed}\n")
    monkeypatch.syspath_prepend(tmp_path)
    internals.restart_torchsparse(monkeypatch)
    assert ts.SparseTensor(None, None).version == version


@pytest.mark.integration
def test_the_launcher_picks_the_version(tmp_path):
    (script := tmp_path / "main.py").write_text("import torchsparse as t; print(t.__version__)")
    command = [sys.executable, "-m", "voxelops.compat", "--torchsparse", "2.1", script, "--flag"]
    assert subprocess.check_output(command, text=True) == "2.1.0\n"


def test_the_helpers_put_the_batch_first():
    ts.use("2.1")
    cells = sparse_quantize(np.array([[3.5, -1, 2], [4, 0, 2]]))
    assert cells.tolist() == [[3, -1, 2], [4, 0, 2]]
    x = sparse_collate([ts.SparseTensor(torch.ones(2, 1), torch.tensor(cells))] * 2)
    assert x.C.tolist() == [[b, *cell] for b in (0, 1) for cell in cells.tolist()]
    moved = F.sphash(x.C, torch.tensor([[1, 1, 0]]).int())
    assert F.sphashquery(moved, F.sphash(x.C)).tolist() == [[1, -1, 3, -1]]
    part = F.spcrop(x, coords_min=(4, 0, 0))
    assert ts.generative_add(part, x).F[:, 0].tolist() == [1, 2, 1, 2]
    assert F.spdownsample(x.C).tolist() == (x.C // torch.tensor([1, 2, 2, 2])).tolist()


def test_frozen_exported_padded_and_pickled_runs_agree():
    ts.use("2.1")
    values, coords = grid()
    features = at(values, coords).detach().float()
    layers = Conv3d(2, 4, 3, 2, 1), ts.nn.BatchNorm(4), Conv3d(4, 2, 3, 2, transposed=True)
    model, x = torch.nn.Sequential(*layers).eval(), ts.SparseTensor(features, coords, 1, RANGE)
    expected = model(x).F
    assert_close(voxelops.freeze(model)(x).F, expected)
    assert_close(torch.export.export(model, (x,)).module()(x).F, expected)
    padded = ts.SparseTensor(features, coords, 1, RANGE, capacity=400, batch_size=2)
    assert_close(model(padded).trimmed().F, expected)
    assert_close(model[1:](pickle.loads(pickle.dumps(model[0](x)))).F, expected)

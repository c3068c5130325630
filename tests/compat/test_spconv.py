"""The spconv drop-in, against the real package where that can run."""

import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import voxelops.compat.spconv.pytorch as ours
from tests.support import ROOT, references
from tests.support.scans import WORKLOADS
from voxelops.compat import tensorview
from voxelops.compat.spconv.utils import Point2VoxelCPU3d

SHAPE = [9, 10, 11]


@pytest.fixture
def real(threads, monkeypatch):
    module = pytest.importorskip("spconv.pytorch")
    pytest.importorskip("spconv.pytorch.utils")
    threads(1)  # its convolution is wrong on more
    monkeypatch.setattr(module.ops, "get_current_stream", lambda: 0)
    return module


def tensor(library, device="cpu", seed=0, shape=SHAPE):
    rng = np.random.default_rng(seed)
    coords = references.random_sites(rng, shape, 150).contiguous()
    features = torch.tensor(rng.integers(-3, 4, (150, 4)), dtype=torch.float32, device=device)
    return library.SparseConvTensor(features.requires_grad_(), coords.to(device), shape, 2)


NETWORKS = {
    "submanifold": lambda s: [s.SubMConv3d(4, 6, 3, 2, 1), s.SubMConv3d(6, 5, 5, dilation=1)],
    "pointwise": lambda s: [s.SubMConv3d(4, 6, 1, padding=1), s.SparseConv3d(6, 3, 1)],
    "strided": lambda s: [
        s.SparseConv3d(4, 6, (3, 1, 2), 2, (1, 0, 0)),
        s.SparseConv3d(6, 3, 1, 2),
    ],
    "transposed": lambda s: [s.SparseConvTranspose3d(4, 6, 3, 2, 1)],
    "dilated transposed": lambda s: [s.SparseConvTranspose3d(4, 6, 3, 1, 1, dilation=2)],
    "max pool": lambda s: [s.SparseMaxPool3d(3, 2, 1)],
    "u-net": lambda s: [
        s.SparseConv3d(4, 6, 3, 2, 1, indice_key="a", record_voxel_count=True),
        s.SparseBatchNorm(6),
        s.SparseMaxPool3d(2, indice_key="b"),
        s.SparseInverseConv3d(6, 5, 2, "b"),
        s.SparseReLU(),
        s.SparseInverseConv3d(5, 2, 3, "a"),
    ],
    "tables": lambda s: [
        s.ConcatTable().add(s.SubMConv3d(4, 4, 3)).add(s.Identity()),
        s.JoinTable(),
        s.ConcatTable().add(s.SubMConv3d(8, 8, 3)).add(s.SparseIdentity()),
        s.AddTable(),
    ],
}


@pytest.mark.parametrize("name", NETWORKS)
def test_checkpoints_give_the_same_outputs_and_gradients(real, device, name):
    theirs, mine = (s.SparseSequential(*NETWORKS[name](s)) for s in (real, ours))
    mine.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(mine.state_dict())
    results = []
    for model, x in ((theirs, tensor(real)), (mine.to(device), tensor(ours, device))):
        with torch.backends.cudnn.flags(allow_tf32=False):
            y = model(x)
            grads = torch.autograd.grad(y.dense().sin().sum(), [x.features, *model.parameters()])
        results.append((y.dense(), y.dense(False), y.spatial_shape, len(y.indices), grads))
    assert_close(*results, check_device=False, rtol=1e-4, atol=2e-4)


def test_every_export_of_the_real_package_exists(real):
    incidental = {"Path", "Union", "np", "platform", "torch", "cppcore", "spatial"}
    assert {n for n in dir(real) if n[0] != "_"} - incidental <= set(dir(ours))


def test_sparse_add(real, device):
    for add in ("sparse_add", "sparse_add_hash_based"):
        actual = getattr(ours.functional, add)(*(tensor(ours, device, seed) for seed in range(3)))
        expected = real.functional.sparse_add(*(tensor(real, "cpu", seed) for seed in range(3)))
        assert_close(actual.dense().cpu(), expected.dense())
    x = ours.SubMConv3d(4, 4, 3, indice_key="kept").to(device)(tensor(ours, device))
    part = x.select_by_index(torch.arange(9, device=device))
    total = ours.tables.AddTableMisaligned()([part, x])
    assert torch.equal(total.indices, x.indices)
    assert list(total.indice_dict) == ["kept"]
    assert_close(total.dense(), x.dense() + part.dense())


def test_index_pairs_and_output_sizes(real):
    window = [3, 2, 3], [2, 1, 2], [1, 0, 1], [1, 1, 1], [0, 0, 0]
    links = []
    for s in (real, ours):
        out, pairs, counts = s.ops.get_indice_pairs(
            tensor(s).indices, 2, SHAPE, s.ConvAlgo.Native, *window
        )
        listed = [pairs[:, k, :count].T.tolist() for k, count in enumerate(counts)]
        links.append([sorted((i, out[o].tolist()) for i, o in offset) for offset in listed])
    assert links[0] == links[1]
    dilated = [3, 2, 3], [2, 1, 2], [1, 0, 1], [2, 1, 3]
    for name, arguments in (("conv", dilated), ("deconv", (*dilated, [1, 0, 0]))):
        mine, theirs = (getattr(s.ops, f"get_{name}_output_size") for s in (ours, real))
        assert mine(SHAPE, *arguments) == theirs(SHAPE, *arguments)


def test_voxel_generators(real):
    cumm = pytest.importorskip("cumm.tensorview")
    work = WORKLOADS["pillars"]
    arguments = list(work.grid.voxel_size), list(work.grid.point_range), 4, 3000, 32
    theirs, mine = real.utils.PointToVoxel(*arguments), ours.utils.PointToVoxel(*arguments)
    expected = theirs.generate_voxel_with_id(work.points)
    assert_close(mine.generate_voxel_with_id(work.points), expected, rtol=0, atol=0)
    for name in ("grid_size", "vsize", "coors_range"):
        assert getattr(mine, name) == pytest.approx(getattr(theirs, name))
    assert_close(
        *(s.utils.gather_features_by_pc_voxel_id(expected[0], expected[3], 7) for s in (ours, real))
    )
    for tv in (cumm, tensorview):
        results = Point2VoxelCPU3d(*arguments).point_to_voxel(tv.from_numpy(work.points.numpy()))
        assert_close([torch.from_numpy(r.numpy()) for r in results], list(expected[:3]))


@pytest.mark.filterwarnings("error")
def test_duplicates_are_summed(device):
    indices = torch.tensor([[0, 1, 1, 1], [0, 1, 1, 1], [0, 1, 1, 2]], device=device).int()
    features = torch.tensor([[1.0], [10], [100]], device=device, requires_grad=True)
    x = ours.SparseConvTensor(features, indices, [4, 4, 4], 1)
    layers = (
        ours.SubMConv3d(1, 1, 3, bias=False),
        ours.SparseConv3d(1, 1, 2, 2, bias=False, indice_key="down"),
        ours.SparseInverseConv3d(1, 1, 2, "down", bias=False),
    )
    subm, down, up = (layer.to(device) for layer in layers)
    for layer in layers:
        torch.nn.init.ones_(layer.weight)
    y = subm(x)
    assert y.features.flatten().tolist() == [111, 111, 111]
    assert torch.equal(y.indices, indices)
    assert down(x).features.flatten().tolist() == [11, 100]
    assert up(down(x)).features.flatten().tolist() == [11, 11, 100]
    assert x.dense().sum() == 111
    assert torch.autograd.grad(y.features.sum(), features)[0].flatten().tolist() == [3, 3, 3]


def test_what_clients_do_to_tensors():
    layer, x = ours.SubMConv3d(4, 4, 3, indice_key="k"), tensor(ours)
    for shape in (np.array(SHAPE), torch.tensor(SHAPE)):
        y = layer(ours.SparseConvTensor(x.features, x.indices, shape, 2, None, None, {}))
        assert y.spatial_shape == SHAPE
    y.indices[:, 1:] *= 2
    y.spatial_shape = [2 * n for n in SHAPE]
    y = y.replace_feature(torch.cat([y.features, y.features[:5]]))
    with pytest.raises(ValueError, match=r"150 rows like .*, got 155"):
        layer(y)
    y.indices = torch.cat([y.indices, y.indices[:5] + torch.tensor([0, 0, 0, 1]).int()])
    y._features = y._features + 1
    fresh = ours.SparseConvTensor(y.features, y.indices.clone(), y.spatial_shape, 2)
    assert torch.equal(layer(y).features, layer(fresh).features)
    assert (y.benchmark, y.benchmark_record, y.int8_scale, y.force_algo) == (False, {}, None, None)
    assert torch.equal(ours.SparseConvTensor.from_dense(y.dense(False)).dense(), y.dense())


def test_pickle_and_copy_keep_the_inverse_working():
    model = ours.SparseSequential(*NETWORKS["u-net"](ours))
    with torch.no_grad():
        middle = model[:3](tensor(ours))
    for twin, x in (pickle.loads(pickle.dumps((model, middle))), copy.deepcopy((model, middle))):
        assert torch.equal(twin[3:](x).features, model[3:](middle).features)
    assert model[0].get_max_num_voxels().item() == len(model[0](tensor(ours)).indices)


def test_average_and_global_pooling(device):
    x = tensor(ours, device, shape=[8, 8, 8])
    active = x.replace_feature(torch.ones_like(x.features)).dense()
    sums, counts = (torch.nn.functional.avg_pool3d(t, 2) for t in (x.dense(), active))
    assert_close(ours.SparseAvgPool3d(2)(x).dense(), (sums / counts).nan_to_num())
    samples = [x.features[x.indices[:, 0] == b] for b in range(2)]
    assert_close(ours.SparseGlobalAvgPool()(x), torch.stack([s.mean(0) for s in samples]))
    assert_close(ours.SparseGlobalMaxPool()(x), torch.stack([s.amax(0) for s in samples]))


def test_hash_table_reports_missing_keys(device):
    table = ours.hash.HashTable(device, torch.int64, torch.int64)
    keys = torch.tensor([5, -1, 9], device=device)
    table.insert(keys[:2], keys[:2] * 10)
    values, missing = table.query(keys, torch.full_like(keys, 7))
    assert (values.tolist(), missing.tolist()) == ([50, -10, 7], [False, False, True])
    assert table.insert_exist_keys(keys, keys).tolist() == [0, 0, 1]
    assert table.assign_arange_().item() == 2
    assert [t.tolist() for t in table.items()] == [[5, -1], [0, 1], [2]]


@pytest.mark.integration
@pytest.mark.parametrize("cumm", ["installed", "absent"])
def test_a_whole_pickled_model_loads(real, tmp_path, cumm):
    model = real.SparseSequential(*NETWORKS["u-net"](real))
    x = tensor(real)
    inputs = x.features, x.indices, x.spatial_shape, x.batch_size
    torch.save((model, inputs, model(x).dense()), tmp_path / "model.pt")
    hide = "import voxelops.compat._hook.finder as f; f._Finder._theirs = lambda *_: None"
    script = f"""
import torch, voxelops.compat
voxelops.compat.install()
import spconv.pytorch as spconv
from spconv.modules import SparseModule
{hide if cumm == "absent" else ""}
model, inputs, expected = torch.load("model.pt", weights_only=False)
model.load_state_dict(model.state_dict())
assert isinstance(model, SparseModule) and type(model).__module__.startswith("voxelops")
torch.testing.assert_close(model(spconv.SparseConvTensor(*inputs)).dense(), expected)
"""
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True)

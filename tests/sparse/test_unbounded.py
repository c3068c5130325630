"""Tensors without a spatial shape, and those that come straight from points."""

import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import default_collate

from tests.support import lattices, references
from tests.support.lattices import assert_same, random_rows
from tests.support.networks import unet
from voxelops import SparseTensor, nn


def unbounded(device, **options):
    coords, features = random_rows(**options)
    return SparseTensor(features.to(device), coords.to(device))


def table(x):
    return lattices.table(x.coords, x.features)


@pytest.mark.parametrize("kind", ["submanifold", "regular", "transposed"])
@pytest.mark.parametrize("ndim", [1, 2, 3])
def test_a_layer_equals_the_dense_one_far_from_any_edge(device, kind, ndim):
    name = {"submanifold": "SubMConv", "regular": "SparseConv", "transposed": "SparseConvTranspose"}
    rng = np.random.default_rng(ndim)
    for seed in range(6 // ndim):
        window, _ = references.random_window(rng, ndim, kind)
        layer = getattr(nn, f"{name[kind]}{ndim}d")(2, 3, bias=False, **window)
        x = unbounded(device, count=12, ndim=ndim, seed=seed, reach=3)
        y, transposed = layer.to(device, torch.float64)(x), kind == "transposed"
        stride = np.broadcast_to(window["stride"], ndim)
        # Where the coordinates' zero lies in the dense input, and in its output.
        before = np.full(ndim, 30 - 6 * ndim)
        after = before * stride if transposed else before // stride
        moved = x.coords.cpu() + torch.tensor([0, *before])
        dense = references.densify(x.features.cpu(), moved, tuple(2 * before + 1))
        dense = references.dense_conv(dense, layer.weight.cpu(), None, 1, transposed, **window)
        rows = y.coords.cpu() + torch.tensor([0, *after])
        assert_close(y.features.cpu(), references.sample(dense, rows))
        if kind != "submanifold":
            assert_close(y.features.abs().sum().cpu(), dense.abs().sum())
            assert y.stride == tuple(1 / stride if transposed else stride)


def test_a_u_net_returns_to_negative_sites_with_or_without_a_capacity(device):
    x, model = unbounded(device, channels=4), unet().to(device).eval()
    y = model(x)
    assert (y.spatial_shape, y.batch_size, model[:5](x).stride) == (None, 2, (4, 4, 4))
    assert torch.equal(y.coords, x.coords)
    rows = [torch.nn.functional.pad(t, (0, 0, 0, 3), value=-1) for t in (x.features, x.coords)]
    padded = model(SparseTensor(*rows, batch_size=2, capacity=200)).trimmed()
    assert torch.equal(padded.coords, y.coords)
    assert torch.equal(padded.features, y.features)
    with torch.no_grad():
        assert torch.equal(model[5:](pickle.loads(pickle.dumps(model[:5](x)))).features, y.features)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("low", [-(2**31), 2**31 - 3])
def test_the_ends_of_int32(device, dtype, low):
    coords = torch.tensor([[0, low], [0, low + 1]], dtype=dtype, device=device)
    x = SparseTensor(torch.tensor([[1.0], [2.0]], device=device), coords)
    y = nn.SparseAvgPool1d(1)(x + x.prune(x.features[:, 0] > 1))
    assert (y.coords.tolist(), y.features.tolist()) == (coords.tolist(), [[1], [4]])


def test_dense_needs_a_shape_that_holds_every_site(device):
    x = unbounded(device)
    with pytest.raises(ValueError, match=r"call dense\(spatial_shape, origin\)"):
        x.dense()
    with pytest.raises(ValueError, match="must lie within spatial_shape"):
        x.dense((7, 7, 7))
    moved = x.coords + x.coords.new_tensor([0, 3, 3, 3])
    assert_close(x.dense((7, 7, 7), -3), references.densify(x.features, moved, (7, 7, 7)))


def test_sums_products_and_lookups(device):
    x, y = unbounded(device), unbounded(device, seed=1, reach=3)
    a, b = table(x), table(y)
    assert_same(table(x - y), {site: a.get(site, 0) - b.get(site, 0) for site in a | b})
    assert_same(table(x * y), {site: a[site] * b[site] for site in a.keys() & b.keys()})
    assert_close((2 - x * x / 4).features, 2 - x.features**2 / 4)
    assert_close(x.at(x.coords.flip(0)), x.features.flip(0))
    assert_close(x.sample(x.coords.double()), x.features)
    with pytest.raises(ValueError, match="agree in stride"):
        x + nn.SparseMaxPool3d(2)(x)


@pytest.mark.parametrize(("reduce", "function"), [("sum", torch.sum), ("max", torch.amax)])
@pytest.mark.parametrize("axis", [0, -1])
def test_collapse(device, reduce, function, axis):
    x, columns = unbounded(device), {}
    x.features.requires_grad_()
    for site, features in table(x).items():
        columns.setdefault(tuple(np.delete(site, 1 + axis % 3)), []).append(features)
    flat = x.collapse(axis, reduce)
    assert list(table(flat)) == list(columns)
    expected = {site: function(torch.stack(rows), 0) for site, rows in columns.items()}
    assert_same(table(flat), expected, x.features)
    assert nn.SubMConv2d(2, 1, 3).to(device, torch.float64)(flat).stride == (1, 1)


@pytest.mark.parametrize(("dtype", "center"), [(torch.float32, 0), (torch.float64, -5e6)])
def test_from_points(device, dtype, center):
    size = np.array([0.3, 0.5, 0.7])
    clouds = [torch.randn(n, 4, dtype=dtype) + center for n in (90, 0, 40)]
    clouds[0][3, 1], clouds[2][0, 0] = torch.nan, torch.inf
    x, point_voxel = SparseTensor.from_points([c.to(device) for c in clouds], size.tolist())
    members = {}
    for batch, cloud in enumerate(clouds):
        for point in cloud[cloud.isfinite().all(1)]:
            cell = np.floor(point[:3].double().numpy() / size)[::-1]
            members.setdefault((batch, *map(int, cell)), []).append(point)
    assert (x.batch_size, list(table(x))) == (3, list(members))
    assert_same(table(x), {site: torch.stack(points).mean(0) for site, points in members.items()})
    assert (point_voxel < 0).nonzero().flatten().tolist() == [3, 90]

    kept, points = point_voxel.cpu() >= 0, torch.cat(clouds)[:, :3]
    half = torch.tensor(size / 2 + 1e-6)
    assert ((x.centers()[point_voxel].cpu() - points).abs() <= half)[kept].all()
    assert x.centers().dtype == dtype


@pytest.mark.parametrize("sizes", [(2, 2, 0), (3, 2, 1), (3, 3, 0)])
def test_centers_lie_in_the_middle_of_a_full_window(sizes):
    block = torch.cartesian_prod(*[torch.arange(-6.0, 6)] * 3) * 0.5 + 0.25
    x, _ = SparseTensor.from_points(block, 0.5)
    y = nn.SparseAvgPool3d(*sizes)(x)
    inside = (y.centers().abs() < 2).all(1)
    assert_close(y.centers()[inside], y.features[inside])
    back = nn.SparseUpsample(2)(nn.SparseAvgPool3d(2)(x))
    assert_close(back.centers(), x.at(back.coords))


def test_default_collate_batches_clouds_on_one_lattice():
    clouds = [torch.randn(30, 3) + shift for shift in (-40, 0, 25)]
    samples = [{"x": SparseTensor.from_points(cloud, 0.5)[0], "n": 1} for cloud in clouds]
    batch, (expected, _) = default_collate(samples)["x"], SparseTensor.from_points(clouds, 0.5)
    assert batch.batch_size == 3
    assert_close(*((x.features, x.coords, x.centers()) for x in (batch, expected)), rtol=0, atol=0)


def test_no_points(device):
    x, point_voxel = SparseTensor.from_points(torch.zeros(0, 4, device=device).double(), 1)
    assert unet().to(device)(x).features.shape == (0, 3)
    assert (point_voxel.shape, x.centers().shape, x.batch_size) == ((0,), (0, 3), 1)


class Segmenter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = unet().float()

    def forward(self, points):
        x, point_voxel = SparseTensor.from_points(points, 0.5)
        y = self.net(x)
        return y.features[point_voxel], y.collapse(0).centers()


@pytest.mark.integration
@pytest.mark.parametrize("how", ["compile", "export"])
def test_graphs_take_clouds_anywhere(how):
    model, rows = Segmenter().eval(), [{0: torch.export.Dim.DYNAMIC}]
    if how == "compile":
        graph = torch.compile(model, fullgraph=True, dynamic=True, backend="eager")
    else:
        graph = torch.export.export(model, (torch.randn(50, 4),), dynamic_shapes=rows).module()
    for points in (torch.randn(80, 4), torch.randn(30, 4) - 900):
        assert_close(graph(points), model(points), rtol=1e-4, atol=1e-3)

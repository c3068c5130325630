"""Fixed capacity: the ordinary mode's bits, with no sync and no size that depends on the data."""

import io
import pickle

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import voxelops
from tests.support.networks import random_tensor, unet
from voxelops import SparseTensor, VoxelGrid, nn

GRID = VoxelGrid((1, 1, 1), (0, 0, 0, 12, 10, 6))


def padded(x, extra=7, capacity=200):
    """Padding whose features are NaN, so that any use of them shows."""
    features = torch.nn.functional.pad(x.features, (0, 0, 0, extra), value=torch.nan)
    coords = torch.nn.functional.pad(x.coords, (0, 0, 0, extra), value=-1)
    return SparseTensor(features, coords, x.spatial_shape, x.batch_size, capacity=capacity)


def assert_same(ours, expected):
    assert torch.equal(ours.coords, expected.coords)
    assert torch.equal(ours.features, expected.features)


def clouds(device, counts=(150, 0, 40)):
    return [(torch.rand(n, 4) * torch.tensor([14, 10, 6, 1])).to(device) for n in counts]


class Detector(torch.nn.Module):
    """From points to dense features, with a residual sum on coordinates that it holds."""

    def __init__(self):
        super().__init__()
        self.first = nn.SubMConv3d(4, 4, 3)
        self.rest = nn.SparseSequential(
            nn.SparseConv3d(4, 8, 3, 2, 1),
            torch.nn.BatchNorm1d(8),
            torch.nn.ReLU(),
            nn.SubMConv3d(8, 8, 3),
            nn.SparseAvgPool3d(2),
        )

    def forward(self, points, capacity=None):
        voxels = voxelops.voxelize(points, GRID, 3, 150, reduce="mean", pad=capacity is not None)
        batch = len(points) if isinstance(points, list) else 1
        x = SparseTensor(voxels.features, voxels.coords, GRID.shape, batch, capacity=capacity)
        y = self.rest(x + self.first(x))
        return y.dense(), nn.SparseGlobalMaxPool().eval()(y), y.overflow


@pytest.mark.parametrize("max_points", [2, 70])
@pytest.mark.parametrize("options", [{}, {"fill": "mean"}, {"reduce": "mean"}])
@pytest.mark.parametrize(("limit", "padding"), [(50, -2), (400, -1)])
def test_padded_voxels_are_the_ordinary_ones_and_then_padding(
    device, max_points, options, limit, padding
):
    points = clouds(device)
    points[0][::9] = torch.nan
    expected = voxelops.voxelize(points, GRID, max_points, limit, **options)
    ours = voxelops.voxelize(points, GRID, max_points, limit, pad=True, **options)
    live = len(expected.coords)
    assert 50 < live < 2 * limit
    for got, wanted, filler in zip(ours[:3], expected[:3], (0, padding, 0), strict=True):
        assert len(got) == 3 * limit
        assert torch.equal(got[:live], wanted)
        assert (got[live:] == filler).all()
    assert torch.equal(ours.point_voxel, expected.point_voxel)


@pytest.mark.parametrize("room", [-720, -719, -1, 0, 1])
def test_one_cloud_is_padded_as_a_batch_of_one(device, room):
    def padded(**batch):
        points = FULL.repeat(2, 1).to(device).requires_grad_()
        voxels = voxelops.voxelize(points, GRID, 3, len(FULL) + room, pad=True, **batch)
        return *voxels, *torch.autograd.grad(voxels.features.square().sum(), points)

    alone, batch = padded(), padded(offsets=torch.tensor([0, 2 * len(FULL)], device=device))
    torch.testing.assert_close(alone, batch, rtol=0, atol=0)
    assert (alone[1][-1:] == -2).all() if room < 0 else (alone[1] >= -1).all()


def test_padded_voxels_need_a_limit():
    with pytest.raises(ValueError, match="max_voxels must be an integer with pad=True"):
        voxelops.voxelize(torch.rand(3, 3), GRID, 5, pad=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("capacity", [200, (120, 40, 40)])
def test_a_network_gives_the_ordinary_bits(device, dtype, capacity):
    x, model = random_tensor(device).to(dtype), unet().to(device, dtype).eval()
    middle, expected = model[:5](padded(x, capacity=capacity)), model[:5](x)
    assert len(middle.features) == (200 if capacity == 200 else 40)
    assert (middle.coords[len(expected.coords) :] == -1).all()
    assert_same(middle.trimmed(), expected)
    assert torch.equal(middle.dense(), expected.dense())
    out = model(padded(x, capacity=capacity))
    assert not out.overflow
    assert_same(out.trimmed(), model(x))
    # Both a trimmed tensor and a stored one can still be led back.
    assert_same(model[6:](middle.trimmed()), model[6:](expected))
    assert_same(model[6:](pickle.loads(pickle.dumps(middle))).trimmed(), model[6:](expected))


@pytest.mark.parametrize(
    "layer",
    [
        nn.SparseConvTranspose3d(4, 3, 2, 2),
        nn.SparseConv3d(4, 4, 3, 1, 2, 2, groups=4),
        nn.SparseAvgPool3d(3, 2, 1),
    ],
)
def test_layers_that_make_sites(device, layer):
    x, layer = random_tensor(device, count=20), layer.to(device).double().eval()
    assert_same(layer(padded(x, capacity=700)).trimmed(), layer(x))


def test_only_padding(device):
    x = padded(random_tensor(device, count=0))
    y = unet().to(device).eval()[:5](x)
    assert not y.dense().any()
    assert not x.dense().any()
    assert not nn.SparseGlobalAvgPool().eval()(y).any()
    assert len(y.trimmed().features) == 0


def test_sums(device):
    a, b = random_tensor(device, count=30), random_tensor(device, count=30, seed=1)
    assert_same((padded(a) + padded(a, 3)).trimmed(), a + a)
    assert_same((padded(a, 40) + padded(b)).trimmed(), a + b)
    assert (padded(a) + padded(b)).overflow
    with pytest.raises(ValueError, match="must all have a capacity, or none"):
        a + padded(a)


def test_overflow_keeps_the_lowest_sites_and_is_reported(device):
    x, model = random_tensor(device), unet().to(device).eval()
    expected = model[:2](x)
    needed = len(expected.coords)
    assert not model[:2](padded(x, capacity=needed)).overflow
    y = model[:2](padded(x, capacity=needed - 1))
    assert torch.equal(y.coords, expected.coords[:-1])
    assert torch.equal(y.features, expected.features[:-1])
    # It outlasts the way back to sites that fit, and a sum with a tensor that has none.
    back = model(padded(x, capacity=needed - 1))
    for result in (y, back, padded(x.with_features(x.features[:, :3])) + back):
        assert result.overflow.shape == ()
        assert result.overflow
        with pytest.raises(ValueError, match=f"needs a capacity of {needed}"):
            result.trimmed()


@pytest.mark.parametrize("first", [0, 1], ids=["submanifold", "strided"])
@pytest.mark.parametrize(
    ("row", "value", "message"),
    [
        (5, [0, 9, 0, 0], "row 5 is neither"),
        (5, [-1, -1, -1, -2], "row 5 is neither"),
        (5, [-1, -1, -1, -1], "row 6 is neither"),
        (9, None, "row 9 repeats"),
    ],
)
def test_bad_coordinates_raise_when_trimming(device, first, row, value, message):
    x = padded(random_tensor(device))
    x.coords[row] = x.coords[2] if value is None else torch.tensor(value)
    layer = [nn.SubMConv3d(4, 2, 3), nn.SparseConv3d(4, 2, 2, 2)][first].to(device).double().eval()
    for result in (x, layer(x)):
        assert not result.overflow
        assert result.dense().shape[0] == 2
        with pytest.raises(ValueError, match=message):
            result.trimmed()


def test_refusals():
    x = random_tensor("cpu")
    with pytest.raises(ValueError, match=r"for inference.*SubMConv3d is in training mode"):
        unet()(padded(x))
    with pytest.raises(ValueError, match="BatchNorm1d is in training mode"):
        nn.SparseSequential(torch.nn.BatchNorm1d(4))(padded(x))
    with pytest.raises(ValueError, match="an entry for each layer that makes new sites"):
        unet().eval()(padded(x, capacity=[200]))
    with pytest.raises(ValueError, match="capacity must be from 1"):
        padded(x, capacity=0)


def test_from_points_to_dense_features(device):
    model, points = Detector().to(device).eval(), clouds(device)
    for ours, expected in zip(model(points, 200), model(points), strict=True):
        assert torch.equal(ours, expected)


def test_the_host_never_waits(count_syncs):
    model, points = Detector().cuda().eval(), clouds("cuda")
    assert count_syncs(lambda: model(points, 200)) == 0
    y = unet().cuda().eval()(padded(random_tensor("cuda")))
    assert count_syncs(y.trimmed) == 1


def test_no_size_depends_on_the_data_and_every_operator_may_be_captured():
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.add(op)
            return op(*args, **(kwargs or {}))

    # Without a shape environment, a fake kernel cannot invent a size.
    with FakeTensorMode(), Watch():
        assert Detector().eval()(clouds("cpu"), 200)[0].shape == (3, 8, 1, 2, 3)
    assert {"fill_voxels.no_wait", "strided_map.no_wait"} <= {op.__name__ for op in seen}
    assert not [op for op in seen if torch.Tag.cudagraph_unsafe in op.tags]


@pytest.mark.parametrize("how", ["compile", "export"])
def test_graphs(how):
    model, (first, second) = Detector().eval(), clouds("cpu", (150, 150))
    if how == "compile":
        graph = torch.compile(model, fullgraph=True, backend="aot_eager")
    else:
        torch.export.save(torch.export.export(model, (first, 100)), file := io.BytesIO())
        graph = torch.export.load(io.BytesIO(file.getvalue())).module()
    for points in (first, second):
        for ours, expected in zip(graph(points, 100), model(points), strict=True):
            torch.testing.assert_close(ours, expected)


def test_a_padded_tensor_goes_into_and_out_of_a_program():
    model, x = unet().eval()[:2], random_tensor("cpu")
    for capacity in (200, 9):
        graph = torch.export.export(model, (padded(x, capacity=capacity),)).module()
        y = graph(padded(x, capacity=capacity))
        assert bool(y.overflow) == (capacity == 9)
        assert torch.equal(y.coords[:9], model(x).coords[:9])


@pytest.mark.cuda
@pytest.mark.pooled
def test_a_cuda_graph_replays_on_other_points():
    model, (points, other) = Detector().cuda().eval(), clouds("cuda", (150, 150))
    with torch.no_grad():
        model(points, 100)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = model(points, 100)
        points.copy_(other)
        graph.replay()
        for ours, expected in zip(results, model(other), strict=True):
            assert torch.equal(ours, expected)


FULL = torch.cartesian_prod(*[torch.arange(float(n)) for n in (12, 10, 6)])


def from_voxels(points, max_voxels, capacity):
    voxels = voxelops.voxelize(points, GRID, 2, max_voxels, reduce="mean", pad=True)
    return SparseTensor(voxels.features, voxels.coords, GRID.shape, len(points), capacity=capacity)


def test_voxels_that_do_not_fit_are_an_overflow(device):
    layer, points = nn.SubMConv3d(3, 2, 3).to(device).eval(), FULL.to(device)
    # Points outside the grid, and those past `max_points`, are none.
    assert not layer(from_voxels([torch.cat([points] * 3 + [points + 99])], 720, 9)).overflow
    y = layer(from_voxels([points[:5], points], 719, 9))
    assert y.overflow
    with pytest.raises(ValueError, match="more voxels than max_voxels"):
        y.trimmed()


def test_a_full_scan_gives_up_its_last_row_to_report_an_overflow(device):
    points = FULL.to(device, copy=True).requires_grad_()
    ours, expected = (voxelops.voxelize(points, GRID, 2, 99 + p, pad=p) for p in (True, False))
    for got, wanted, filler in zip(ours[:3], expected[:3], (0, -2, 0), strict=True):
        assert torch.equal(got[:99], wanted)
        assert got[99:].unique().tolist() == [filler]
    assert torch.equal(ours.point_voxel, expected.point_voxel)
    assert torch.equal(*(torch.autograd.grad(v[0].sum(), points)[0] for v in (ours, expected)))


def test_an_overflow_shows_in_coordinates_that_are_rewritten_later(device):
    x, full = (from_voxels([FULL[:n].to(device)], 100, 100) for n in (100, 101))
    assert not x.overflow
    x.coords.copy_(full.coords)
    assert x.overflow
    assert x.dense().isnan().all()


def test_plain_tensors_are_nan_after_an_overflow(device):
    down = nn.SparseConv3d(3, 2, 2, 2).to(device).eval()
    for capacity, overflows in ((180, False), (179, True)):
        y = down(from_voxels([FULL.to(device)] * 2, 720, capacity))
        pooled = nn.SparseGlobalMaxPool().eval()(y)
        for plain in (y.dense(), pooled, y.at(y.coords[:2]), y.sample(y.coords[:2].float())):
            assert plain.isnan().unique().tolist() == [overflows]


@pytest.mark.parametrize(
    "container", [nn.SparseSequential, torch.nn.Sequential, nn.Residual, lambda norm: norm]
)
def test_padding_never_enters_the_statistics_of_a_batch(container):
    model = container(torch.nn.BatchNorm1d(4, track_running_stats=False)).double().eval()
    with pytest.raises(ValueError, match="running statistics"):
        model(padded(random_tensor("cpu")))


@pytest.mark.integration
@pytest.mark.parametrize("how", ["export", "whole", "with breaks"])
def test_padding_never_enters_a_norm_in_a_graph(how):
    class Model(torch.nn.Module):
        def __init__(self, has_statistics):
            super().__init__()
            self.linear = torch.nn.Linear(3, 3)
            self.norm = torch.nn.BatchNorm1d(3, track_running_stats=has_statistics)

        def forward(self, points):
            return self.norm(self.linear(from_voxels([points], 20, 20).features))

    def run(model):
        torch.compiler.reset()
        if how == "export":
            return torch.export.export(model, (FULL[:9],)).module()(FULL[:9])
        return torch.compile(model, fullgraph=how == "whole", backend="aot_eager")(FULL[:9])

    with pytest.raises(Exception, match="padding would enter"):
        run(Model(False).eval())
    model = Model(True).eval()
    torch.testing.assert_close(run(model), model(FULL[:9]))

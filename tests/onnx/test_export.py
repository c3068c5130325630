"""Models through `voxelops.onnx.export` and ONNX Runtime, beside the same models in torch."""

import os
from collections import Counter

import onnx
import pytest
import torch
from torch.utils._pytree import tree_leaves

import voxelops
from tests.support import ROOT, memory, networks, sessions
from tests.support.processes import python
from voxelops import nn
from voxelops.compat import iou3d_nms_utils, mmcv

pytestmark = pytest.mark.integration
GRID = voxelops.VoxelGrid((1, 1, 1), (0, 0, 0, 16, 16, 8))


class Model(torch.nn.Module):
    """`function(*inputs, *layers)` as a model."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, points, other=None):
        return self.function(points, *[other] * (other is not None), *self.layers)


def cloud(count):
    return torch.rand(count, 4) * torch.tensor([17, 17, 8, 1])


def sparse(points, library=nn):
    voxels = voxelops.voxelize(points, GRID, 5, reduce="mean")
    return networks.sparse(library, voxels.features, voxels.coords, GRID.shape, 1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a $model.onnx"


def exported(model, args, path, device="cpu", **options):
    voxelops.onnx.export(model, args, path, **options)
    onnx.checker.check_model(path)
    return sessions.session(path, provider=sessions.PROVIDERS[torch.device(device).type])


def assert_agree(session, model, *args):
    with torch.no_grad():
        expected = tree_leaves(model.eval()(*args))
    torch.testing.assert_close(sessions.run(session, *args), expected, rtol=1e-5, atol=1e-5)


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


@pytest.mark.parametrize("library", networks.LIBRARIES.values(), ids=networks.LIBRARIES)
def test_a_unet_takes_any_number_of_points(path, library):
    def function(points, unet):
        y = unet(sparse(points, library))
        return {"sites": y.coords, "features": y.features, "dense": y.dense()}

    model = Model(function, networks.unet(library).float())
    session = exported(model, (cloud(300),), path)
    assert all(module.training for module in model.modules())
    assert [value.name for value in session.get_inputs()] == ["points"]
    assert [value.name for value in session.get_outputs()] == ["sites", "features", "dense"]
    for points in (cloud(2000), cloud(1), cloud(0), cloud(9) + 99, cloud(9) * torch.nan):
        assert_agree(session, model, points)
    assert os.fsencode(ROOT) not in path.read_bytes()
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("kind", ["frozen", "quantized"])
def test_frozen_models_keep_their_bits(path, kind):
    block = nn.SparseSequential(nn.SubMConv3d(8, 8, 3), torch.nn.BatchNorm1d(8))
    layers = nn.SparseSequential(
        nn.SparseConv3d(4, 8, 3, 2, 1), nn.Residual(block), torch.nn.ReLU()
    )
    model = Model(lambda points, net: net(sparse(points)).features, layers)
    model = voxelops.freeze(model) if kind == "frozen" else voxelops.quantize(model, [cloud(900)])
    session = exported(model, (cloud(300),), path)
    counts = [operators(path)[name] for name in ("fused_conv", "fused_int8_conv")]
    assert counts == ([2, 0] if kind == "frozen" else [1, 1])
    assert not {"BatchNormalization", "Relu", "Add"} & set(operators(path))
    for points in (cloud(2000), cloud(0), cloud(40)):
        assert torch.equal(sessions.run(session, points)[0], model(points))


@pytest.mark.parametrize("kind", ["plain", "frozen", "quantized"])
def test_a_model_on_cuda_keeps_its_bits_there(cuda, path, kind):
    def function(points, net):
        y = net(sparse(points))
        return y.coords, y.dense()

    layers = nn.SparseSequential(
        nn.SparseConv3d(4, 8, 3, 2, 1), torch.nn.ReLU(), nn.Residual(nn.SubMConv3d(8, 8, 3))
    )
    model, example = Model(function, layers).to(cuda), cloud(100).to(cuda)
    if kind != "plain":
        model = voxelops.freeze(model) if kind == "frozen" else voxelops.quantize(model, [example])
    session = exported(model, (example,), path, cuda)
    for points in (cloud(300), cloud(0), cloud(40)):
        expected = [result.detach().cpu() for result in model(points.to(cuda))]
        torch.testing.assert_close(sessions.run(session, points), expected, rtol=0, atol=0)


def test_layers_on_the_same_sites_share_their_map(path):
    def function(features, coords, first, second, third):
        x = voxelops.SparseTensor(features, coords, GRID.shape, 1)
        return third(first(x)), second(x).features

    model, x = Model(function, *(nn.SubMConv3d(4, 4, 3) for _ in range(3))), sparse(cloud(300))
    session = exported(model, (x.features[:1], x.coords[:1]), path)
    assert (operators(path)["submanifold_map"], operators(path)["sparse_conv"]) == (1, 3)
    assert_agree(session, model, x.features, x.coords)

    for features, coords, message in [
        (x.features, x.coords + 9, "coords must lie within spatial_shape"),
        (x.features[[0, 0]], x.coords[[0, 0]], "distinct|duplicate|repeat|same"),
        (x.features[1:], x.coords, r"exported for \w+.shape\[0\] == \w+.shape\[0\]"),
        (x.features[:, :3].contiguous(), x.coords, "invalid dimensions"),
        (x.features.double(), x.coords, "data type"),
    ]:
        with pytest.raises(Exception, match=message):
            sessions.run(session, features, coords)
    assert_agree(session, model, x.features, x.coords)


class Pillars(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(4)

    def forward(self, first, second):
        points = torch.cat([first, second])
        pillars, inverse, _ = voxelops.unique_coords(voxelops.voxel_coords([first, second], GRID))
        means = voxelops.scatter(self.norm(points), inverse, len(pillars), "mean")
        return self.norm(means), voxelops.gather(pillars, inverse, fill=-7), 1 / (means * 0 + 1e-9)


def test_sizes_that_the_graph_computes_reach_the_ops(device, path):
    model, points = Pillars(), cloud(50)
    model.norm.running_mean.normal_()
    session = exported(model, (points, points), path, device)
    for counts in [(700, 30), (0, 5), (0, 0)]:
        assert_agree(session, model, *map(cloud, counts))


def test_the_drop_ins_suppress_any_number_of_boxes(device, path):
    def function(points):
        points = points[points[:, 3] > 0.5]
        boxes = torch.cat([points[:, :3], points[:, :3] * 0 + 2, points[:, 3:]], 1)
        tied = (points[:, 3] * 8).floor()
        best = iou3d_nms_utils.nms_gpu(boxes, tied, 0.3, pre_maxsize=50)
        return *best, mmcv.nms_rotated(boxes[:, [0, 1, 3, 4, 6]], tied, 0.3)[0][:, :5]

    session = exported(Model(function), (cloud(100),), path, device)
    assert [value.name for value in session.get_outputs()] == ["output_0", "output_2"]
    for points in (cloud(400), cloud(20), cloud(0)):
        torch.testing.assert_close(sessions.run(session, points), function(points)[::2])


def test_other_axes_may_be_dynamic(path):
    model = Model(lambda points: voxelops.knn(points, points[:, :4], 3))
    session = exported(model, (torch.rand(2, 30, 3),), path, dynamic_axes=[[1]])
    assert_agree(session, model, torch.rand(2, 500, 3))
    with pytest.raises(Exception, match="invalid dimensions"):
        sessions.run(session, torch.rand(3, 30, 3))


def test_what_the_trace_assumed_is_checked_in_each_run(path):
    def function(points):
        torch._assert_async((points >= 0).all(), "no point may be negative")
        return points * (2 if len(points) > 10 else 3) + (1 if len(points) % 2 else 0)

    model = Model(function)
    session = exported(model, (cloud(20),), path)
    assert_agree(session, model, cloud(12))
    for points, message in [
        (-cloud(20), "no point may be negative"),
        (cloud(10), r"exported for points.shape\[0\] >= 11"),
        (cloud(13), r"exported for \(points.shape\[0\] % 2\) == 0"),
    ]:
        with pytest.raises(Exception, match=message):
            sessions.run(session, points)


@pytest.mark.parametrize("counted", ["points", "voxels"])
def test_a_branch_for_an_empty_scan_is_not_dropped(path, counted, capsys):
    def function(points, conv, pool):
        y = conv(sparse(points))
        rows = points if counted == "points" else y.features
        return pool(y) - 1 if rows.shape[0] == 0 else pool(y)

    model = Model(function, nn.SubMConv3d(4, 4, 3), nn.SparseGlobalMaxPool())
    session = exported(model, (cloud(50),), path)
    assert "def forward" not in capsys.readouterr().err
    assert_agree(session, model, torch.ones(1, 4))
    for points in [cloud(0)] + [cloud(9) + 99] * (counted == "voxels"):
        with pytest.raises(Exception, match=r"exported for (points.shape|.* active sites)"):
            sessions.run(session, points)


def test_a_branch_on_a_count_of_the_models_own_is_not_dropped(path):
    def function(points):
        rows = points[points[:, 0] < 50]
        return rows.sum(0) - 1 if rows.shape[0] == 0 else rows.sum(0)

    model = Model(function)
    session = exported(model, (cloud(50),), path)
    assert_agree(session, model, torch.ones(1, 4))
    with pytest.raises(Exception, match="branches on having none"):
        sessions.run(session, cloud(9) + 99)


def test_a_branch_for_one_empty_input_of_two_is_not_dropped(path):
    model = Model(lambda points, other: points.sum(0) + (other.sum(0) if len(other) else 1))
    session = exported(model, (cloud(5), cloud(7)), path)
    assert_agree(session, model, cloud(0), cloud(1))
    with pytest.raises(Exception, match=r"exported for other.shape\[0\] != 0"):
        sessions.run(session, cloud(3), cloud(0))


def test_a_branch_for_no_rows_is_seen_whatever_it_gives(path):
    def function(points, index):
        return points[index] + (1e-7 if index.shape[0] == 0 else 0), points.amax(0)

    model, index = Model(function), torch.tensor([0, 2])
    session = exported(model, (cloud(5), index), path)
    assert_agree(session, model, cloud(9), index[:1])
    with pytest.raises(Exception, match=r"exported for other.shape\[0\]"):
        sessions.run(session, cloud(3), index[:0])


def test_searches_take_one_point_of_a_wider_cloud(path):
    def function(points):
        xyz = points[:, :3]
        found = voxelops.farthest_points(xyz, 2), voxelops.ball_query(xyz, xyz, 3, 2)
        return *found, *voxelops.knn(xyz, xyz, 2), voxelops.interpolate(points[:, 2:], xyz, xyz)

    session = exported(Model(function), (cloud(50),), path)
    for count in (0, 1, 2):
        assert_agree(session, Model(function), cloud(count))


def test_a_private_op_is_refused(path):
    def function(points):
        pairs = torch.zeros(1, dtype=torch.int64)
        return torch.ops.voxelops.pool_cells_gradient(points, pairs, pairs, None, 1, "sum")

    with pytest.raises(NotImplementedError, match="pool_cells_gradient"):
        voxelops.onnx.export(Model(function), (cloud(9),), path)


def inserting(points):
    table = voxelops.HashTable(torch.int64, torch.float32)
    table.insert(points[:, 0].long(), points[:, 1])
    return table.query(points[:, 0].long())


def branching(points):
    return points if points.sum() > 0 else -points


def counting(points, norm):
    return points + norm.num_batches_tracked.add_(1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Model(lambda points: torch.special.zeta(points, points)), "special_zeta|prims.zeta"),
        (Model(lambda points: None), "returns no tensor"),
        (Model(lambda points: points.view(2, 40)), r"(?s)points.*shape\[0\].*dynamic_axes"),
        (Model(lambda points: (points, 3)), "only tensors, got 3"),
        (Model(inserting), "insert"),
        (Model(branching), r"points.sum\(\) > 0.*test_export.py"),
        (Model(counting, torch.nn.BatchNorm1d(1)), "changes its buffer layers.0.num_batches"),
    ],
)
def test_a_refusal_names_the_op_and_leaves_the_file(path, model, message):
    path.write_text("as before")
    with pytest.raises(NotImplementedError, match=message):
        voxelops.onnx.export(model, (cloud(20),), path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["as before"]
    assert model.training


def test_bad_arguments_are_named(path):
    model, args = torch.nn.ReLU(), (cloud(3),)
    for call, options, kind, message in [
        ((torch.relu, args, path), {}, TypeError, "model must be a Module"),
        ((model, args[0], path), {}, TypeError, "args must be a tuple of tensors, got Tensor"),
        ((model, (3,), path), {}, TypeError, "args must be a tuple of tensors"),
        ((model, args * 2, path), {}, TypeError, "args must suit ReLU.forward"),
        ((model, args, path.parent), {}, IsADirectoryError, "path must name a file"),
        ((model, args, path / "a"), {}, FileNotFoundError, "folder that exists"),
        ((model, args, path), {"dynamic_axes": []}, ValueError, "for each of 1 args"),
        ((model, args, path), {"dynamic_axes": [[2]]}, ValueError, "from 0 to 1, got 2"),
        ((model, args, path), {"dynamic_axes": [0]}, TypeError, "dynamic_axes must be a sequence"),
    ]:
        with pytest.raises(kind, match=message):
            voxelops.onnx.export(*call, **options)
    assert not path.exists()


def test_memory_is_flat_over_a_thousand_scans(path):
    layers = nn.SparseSequential(nn.SubMConv3d(4, 8, 3), nn.SubMConv3d(8, 8, 3))
    model = Model(lambda points, net: net(sparse(points)).features, layers)
    session = exported(model, (cloud(300),), path)
    assert not session.get_session_options().enable_mem_pattern
    points = cloud(3000)
    for count in range(3000, 0, -30):
        sessions.run(session, points[:count])
    before = memory.resident_bytes()
    for count in range(1000, 3000, 2):
        sessions.run(session, points[:count])
    # One plan that stayed behind in each run would come to 100 MB.
    assert memory.resident_bytes() - before < 4 << 20


def test_the_operators_exist_if_the_onnx_module_is_imported_first():
    code = "import voxelops.onnx, torch, voxelops; print(torch.ops.voxelops.fill_voxels)"
    assert python("-c", code).stdout == "voxelops.fill_voxels\n"


def test_the_library_is_found_without_torch():
    code = """
import sys
sys.modules["torch"] = None
import voxelops.onnx
print(voxelops.onnx.library_path())
"""
    assert python("-c", code).stdout.splitlines() == [voxelops.onnx.library_path()]


def test_an_index_keeps_its_points_as_a_constant(path, device):
    index = voxelops.PointIndex(cloud(500)[:, :3])
    model = Model(lambda points: index.knn(points[:, :3], 3))
    session = exported(model, (cloud(20),), path, device)
    for count in (7, 30):
        assert_agree(session, model, cloud(count))

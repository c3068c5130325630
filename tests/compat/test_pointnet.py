"""The PointNet++ ops of mmcv and OpenPCDet on batches, as functions and as compiled modules."""

from functools import partial

import numpy as np
import pytest
import torch

from tests.compat.comparing import filled, on, same, same_when_filled, same_with_gradients
from tests.support import peer_references as rules
from tests.support.internals import drop_in
from voxelops.compat import mmcv

EXT = drop_in("mmcv._ext")
PCDET = drop_in("pcdet.ops.pointnet2.pointnet2_batch.pointnet2_batch_cuda")
POINTS, QUERIES = rules.lattice(2, 40), rules.lattice(2, 9, seed=1, side=9)
PAIRS = list(zip(POINTS, QUERIES, strict=True))
CLOUD = torch.arange(2)[:, None, None]


@pytest.mark.parametrize(("size", "block", "count"), [(1, 1, 3), (45, 32, 50), (2100, 1024, 12)])
def test_sampling_settles_ties_as_the_peers_do(device, size, block, count):
    points = rules.lattice(2, size, side=3)
    matrices = np.stack([rules.squares(cloud, cloud) for cloud in points])
    expected = np.stack([rules.farthest(matrix, count, block) for matrix in matrices])
    xyz, distances = on(device, points, matrices)
    same(mmcv.furthest_point_sample(xyz, count), expected)
    same(mmcv.furthest_point_sample_with_dist(distances, count), expected)
    if size == 45:
        sizes = {"b": 2, "n": size, "m": count}
        for function in (
            partial(EXT.furthest_point_sampling_forward, xyz, None, **sizes),
            partial(EXT.furthest_point_sampling_with_dist_forward, distances, None, **sizes),
            partial(PCDET.farthest_point_sampling_wrapper, 2, size, count, xyz, None),
            partial(PCDET.furthest_point_sampling_with_dist_wrapper, count, distances, None),
        ):
            filled(device, function, expected)


@pytest.mark.parametrize("inner", [0, 0.75])
def test_ball_query(device, inner):
    expected = np.stack([rules.ball(*pair, 1, 4, inner) for pair in PAIRS])
    assert (expected == 0).all(2).any()
    xyz, centres = on(device, POINTS, QUERIES)
    same(mmcv.ball_query(inner, 1, 4, xyz, centres), expected)
    options = {"min_radius": inner, "max_radius": 1, "nsample": 4, "b": 2}
    filled(device, partial(EXT.ball_query_forward, centres, xyz, **options), expected)
    if not inner:
        filled(device, partial(PCDET.ball_query_wrapper, 2, 40, 9, 1, 4, centres, xyz), expected)


@pytest.mark.parametrize(
    ("inner", "rows"), [(0, [[0, 1, 1, 3], [2, 2, 2, 2]]), (0.5, [[1, 3, 4, 1], [2, 2, 2, 2]])]
)
def test_the_dilated_ball_query_of_ia_ssd(device, inner, rows):
    xyz = np.float32([[[0.2, 0, 0], [0, 0, 0], [5, 0, 0], [0, 0.6, 0], [0, 0, 0.7]]])
    xyz, centres = on(device, xyz, xyz[:, 1:3].copy())
    query = partial(PCDET.ball_query_dilated_wrapper, 1, 5, 2, 1.0, inner, 4, centres, xyz)
    filled(device, query, np.int32([rows]))


@pytest.mark.parametrize("size", [2, 40])
def test_nearest(device, size):
    found = [rules.nearest(points[:size], queries, 3) for points, queries in PAIRS]
    squares, rows = map(np.stack, zip(*found, strict=True))
    xyz, centres = on(device, POINTS[:, :size], QUERIES)
    same(mmcv.knn(3, xyz, centres), rows.swapaxes(1, 2))
    same(mmcv.knn(3, xyz.mT, centres.mT, True), rows.swapaxes(1, 2))
    distances, indices = mmcv.three_nn(centres, xyz)
    same(distances, np.sqrt(squares))
    same(indices, rows)
    filled(device, partial(EXT.knn_forward, xyz, centres, b=2), rows, squares.clip(max=1e10))
    filled(device, partial(EXT.three_nn_forward, centres, xyz, b=2), squares, rows)
    filled(device, partial(PCDET.three_nn_wrapper, 2, 9, size, centres, xyz), squares, rows)


@pytest.mark.parametrize(("name", "shape"), [("gather", (2, 7)), ("group", (2, 7, 3))])
def test_grouping(device, name, shape):
    features, index = torch.randn(2, 5, 6), torch.randint(6, shape, dtype=torch.int32)
    (idx,) = on(device, index)

    def rule(x):
        return torch.stack([x[b][:, index[b]] for b in range(2)])

    function = mmcv.gather_points if name == "gather" else mmcv.grouping_operation
    same_with_gradients(device, lambda x: function(x, idx), rule, features)
    for module, ends, sizes in (
        (EXT, ("forward", "backward"), ()),
        (PCDET, ("wrapper", "grad_wrapper"), (2, 5, 6, *shape[1:])),
    ):
        ways = [getattr(module, f"{name}_points_{end}") for end in ends]
        ways = [lambda x, out, way=way, sizes=sizes: way(*sizes, x, idx, out) for way in ways]
        same_when_filled(device, *ways, rule, features)


@pytest.mark.parametrize(("channels", "targets"), [(5, 7), (67, 70)])
def test_three_interpolate(device, channels, targets):
    features, weight = torch.randn(2, channels, 6), torch.rand(2, targets, 3)
    index = torch.randint(6, weight.shape)
    links = on(device, index.int(), weight)

    def rule(x):
        return (x.mT[CLOUD, index] * weight[..., None]).sum(2).mT

    same_with_gradients(device, lambda x: mmcv.three_interpolate(x, *links), rule, features)
    for ways, sizes in (
        ((EXT.three_interpolate_forward, EXT.three_interpolate_backward), ()),
        (
            (PCDET.three_interpolate_wrapper, PCDET.three_interpolate_grad_wrapper),
            (2, channels, 6, targets),
        ),
    ):
        ways = [lambda x, out, way=way, sizes=sizes: way(*sizes, x, *links, out) for way in ways]
        same_when_filled(device, *ways, rule, features)


def test_assign_score_withk(device):
    inputs = torch.randn(2, 6, 3, 5), torch.randn(2, 6, 3, 5), torch.randn(2, 4, 7, 3)
    index = torch.randint(6, (2, 4, 7))
    index[0, 1, 2], index[1, 0, 3] = 6, -1
    (idx,) = on(device, index)

    def rule(points, centres, scores):
        steps = points[CLOUD, index % 6] - centres[CLOUD, index[..., :1]]
        return torch.einsum("bnkmo,bnkm->bonk", steps, scores * (index == index % 6)[..., None])

    same_with_gradients(
        device, lambda p, c, s: mmcv.assign_score_withk(s, p, c, idx), rule, *inputs
    )
    same_when_filled(
        device,
        lambda *tensors: EXT.assign_score_withk_forward(*tensors[:3], idx, tensors[3], B=2),
        lambda grad, *out: EXT.assign_score_withk_backward(grad, *on(device, *inputs), idx, *out),
        rule,
        *inputs,
    )


def test_chamfer_distance(device):
    a, b = POINTS[..., :2], QUERIES[..., :2]
    squares = np.stack([rules.squares(q, p) for p, q in zip(a, b, strict=True)])
    rows = [squares.argmin(axis).astype(np.int32) for axis in (2, 1)]
    clouds = on(device, a, b)
    forward = partial(EXT.chamfer_distance_forward, *clouds)
    filled(device, forward, squares.min(2), squares.min(1), *rows)

    def rule(a, b):
        steps = a - b[CLOUD[..., 0], rows[0]], b - a[CLOUD[..., 0], rows[1]]
        return torch.cat(steps, 1).square().sum(2)

    def function(a, b):
        return torch.cat(mmcv.chamfer_distance(a, b)[:2], 1)

    def backward(grad, *totals):
        EXT.chamfer_distance_backward(*clouds, *on(device, *rows), *grad.split(40, 1), *totals)

    same_with_gradients(device, function, rule, *on("cpu", a, b))
    same_when_filled(
        device, lambda a, b, out: out.copy_(function(a, b)), backward, rule, *on("cpu", a, b)
    )

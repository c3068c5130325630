"""pointnet2_ops and its extension, and the small packages that programs use beside it."""

import numpy as np
import pytest
import torch

from tests.compat.comparing import on, same, same_with_gradients
from tests.support import peer_references as rules
from tests.support.internals import drop_in
from voxelops.compat.knn_cuda import KNN
from voxelops.compat.pointnet2_ops import pointnet2_modules

ext = drop_in("pointnet2._ext")


@pytest.mark.parametrize(("size", "count", "block"), [(12, 14, 8), (1100, 40, 512)])
def test_sampling_skips_points_at_the_origin(device, size, count, block):
    clouds = rules.lattice(4, size, side=4) + np.float32([1 / 64, 0, 0])
    clouds[:2, 0], clouds[1:3, 4], clouds[3] = 0, 0, 0
    expected = []
    for cloud in clouds:
        eligible = (cloud**2).sum(1) > 1e-3
        matrix = np.where(eligible, rules.squares(cloud, cloud), -1)
        expected.append(rules.farthest(matrix, count, block))
    same(ext.furthest_point_sampling(*on(device, clouds), count), expected)


def test_the_extension_returns_results_and_gradients(device):
    points, queries = rules.lattice(2, 20), rules.lattice(2, 7, seed=1)
    xyz, centres = on(device, points, queries)
    pairs = list(zip(points, queries, strict=True))
    same(ext.ball_query(centres, xyz, 1, 3), [rules.ball(p, q, 1, 3) for p, q in pairs])
    squares, rows = map(np.stack, zip(*(rules.nearest(p, q, 3) for p, q in pairs), strict=True))
    found, idx = ext.three_nn(centres, xyz)
    same(found, squares)
    same(idx, rows)
    x, weight = torch.randn(2, 4, 20, requires_grad=True), torch.rand(2, 7, 3)
    groups = torch.stack([x[b][:, rows[b]] for b in (0, 1)])
    for name, expected, given in (
        ("group_points", groups, [idx]),
        ("gather_points", groups[..., 0], [idx[..., 0]]),
        ("three_interpolate", (groups * weight[:, None]).sum(3), [idx, weight.to(device)]),
    ):
        same(getattr(ext, name)(x.to(device), *given), expected)
        grad = torch.randn_like(expected)
        (slope,) = torch.autograd.grad(expected, x, grad, retain_graph=True)
        same(getattr(ext, f"{name}_grad")(grad.to(device), *given, 20), slope)


def test_layers(device):
    points = rules.lattice(20) + 1
    down = pointnet2_modules.PointnetSAModule([2, 4], 5, 1.0, 3, bn=False)
    up = pointnet2_modules.PointnetFPModule([6, 3], bn=False)
    (first,), (second,) = ([*layer.state_dict().values()][:1] for layer in (down, up))
    first, second = first[..., 0, 0].clone(), second[..., 0, 0].clone()
    biases = [
        layer.state_dict()[key].clone()
        for layer, key in ((down, "mlps.0.0.bias"), (up, "mlp.0.bias"))
    ]
    centres = points[rules.farthest(rules.squares(points, points), 5, 16)]
    balls, (squares, rows) = rules.ball(points, centres, 1, 3), rules.nearest(centres, points, 3)
    weights = torch.nn.functional.normalize(1 / (torch.tensor(squares).sqrt() + 1e-8), 1)

    def rule(x):
        groups = torch.cat([torch.tensor(points[balls] - centres[:, None]), x[0].T[balls]], 2)
        pooled = (groups @ first.T + biases[0]).relu().max(1).values
        both = torch.cat([(pooled[rows] * weights[..., None]).sum(1), x[0].T], 1)
        return (both @ second.T + biases[1]).relu().T[None]

    def network(x):
        (xyz,) = on(device, points[None])
        sampled, pooled = down.to(device)(xyz, x)
        return up.to(device)(xyz, sampled, x, pooled)

    with torch.backends.cudnn.flags(allow_tf32=False):
        same_with_gradients(device, network, rule, torch.randn(1, 2, 20))


def test_state_dict_keys():
    layer = pointnet2_modules.PointnetSAModuleMSG(8, [1, 2], [4, 4], [[0, 5], [0, 6, 7]])
    shapes = {key: value.shape[:2] for key, value in layer.named_parameters() if "weight" in key}
    assert shapes == {
        **{"mlps.0.0.weight": (5, 3), "mlps.0.1.weight": (5,)},
        **{"mlps.1.0.weight": (6, 3), "mlps.1.1.weight": (6,)},
        **{"mlps.1.3.weight": (7, 6), "mlps.1.4.weight": (7,)},
    }


def test_knn_cuda(device):
    points, queries = rules.lattice(20), rules.lattice(7, seed=1)
    (squares, rows), (ref, query) = (
        rules.nearest(points, queries, 4),
        on(device, points[None], queries[None]),
    )
    for found in (KNN(4, True)(ref, query), [x.mT for x in KNN(4)(ref.mT, query.mT)]):
        same(found[0][0], np.sqrt(squares))
        same(found[1][0], np.int64(rows))
    with pytest.raises(ValueError, match="k must be from 0 to 20, got 21"):
        KNN(21, True)(ref, query)


def test_chamfer_3d(device):
    chamfer, clouds = (
        drop_in("chamfer_3D"),
        [torch.rand(2, n, 3, requires_grad=True) for n in (5, 9)],
    )
    squares = (clouds[0][:, :, None] - clouds[1][:, None]).square().sum(3)
    dists, rows = zip(squares.min(2), squares.min(1), strict=True)
    grads, expected = [*map(torch.randn_like, dists)], [*dists, *(at.int() for at in rows)]
    expected += torch.autograd.grad(dists, clouds, grads)
    outs = on(device, *map(torch.zeros_like, expected))
    chamfer.forward(*on(device, *clouds), *outs[:4])
    chamfer.backward(*on(device, *clouds), *outs[4:], *on(device, *grads), *outs[2:4])
    torch.testing.assert_close(outs, expected, check_device=False)

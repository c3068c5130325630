"""BEVFusion's extensions."""

import numpy as np
import torch
from shapely import affinity, box

from tests.compat.comparing import filled, on, same, same_when_filled
from tests.support import peer_references as rules
from tests.support.internals import drop_in

GRID = [1, 1, 1], [0, 0, 0, 4, 3, 2]


def ext(path):
    return drop_in(f"mmdet3d.ops.{path}")


def test_voxels_are_in_x_y_z_order(device):
    layer, cloud = (
        ext("voxel.voxel_layer"),
        np.float32([[3.5, 1, 0], [9, 0, 0], [0, 2, 1], [3, 1, 0]]),
    )
    (points,), cells = on(device, cloud), np.int32([[3, 1, 0], [-1, -1, -1], [0, 2, 1], [3, 1, 0]])
    filled(device, lambda out: layer.dynamic_voxelize(points, out, *GRID, 3), cells)

    def hard(*outs):
        assert layer.hard_voxelize(points, *outs, *GRID, 2, 2, 3, True) == 2

    voxels = np.float32([cloud[[0, 3]], [cloud[2], [0, 0, 0]]])
    filled(device, hard, voxels, cells[[0, 2]], np.int32([2, 1]))
    layer = drop_in("pointpillars.ops.voxel_op")  # the same, in z, y, x order
    filled(device, hard, voxels, cells[[0, 2], ::-1].copy(), np.int32([2, 1]))


def test_overlaps_turn_clockwise(device):
    low = np.random.default_rng(0).random((8, 5), np.float32) * 2
    boxes = np.hstack([low[:, :2], low[:, :2] + low[:, 2:4] + 0.5, low[:, 4:]])
    shapes = [affinity.rotate(box(*row[:4]), -row[4], use_radians=True) for row in boxes]
    areas = np.float32([[a.intersection(b).area for b in shapes] for a in shapes])
    ious = areas / (areas.diagonal() + areas.diagonal()[:, None] - areas)
    iou3d, (given,) = ext("iou3d.iou3d_cuda"), on(device, boxes)
    filled(device, lambda out: iou3d.boxes_overlap_bev_gpu(given, given, out), areas)
    filled(device, lambda out: iou3d.boxes_iou_bev_gpu(given, given, out), ious)
    kept, keep = [], torch.zeros(8, dtype=torch.int64)
    for row in range(8):
        kept += [row] * bool((ious[row, kept] <= 0.2).all())
    assert keep[: iou3d.nms_gpu(given, keep, 0.2, 0)].tolist() == kept != [*range(8)]
    crossed = torch.tensor([[0, 0, 4, 1, 0], [0, 0, 4, 1, 1.5]], device=device)
    assert [nms(crossed, keep, 0.5, 0) for nms in (iou3d.nms_gpu, iou3d.nms_normal_gpu)] == [2, 1]


def test_boxes_have_their_length_along_minus_y(device):
    roi, angle = ext("roiaware_pool3d.roiaware_pool3d_ext"), 0.4
    ahead = np.array([-np.sin(angle), -np.cos(angle), 0])
    cloud = np.float32(
        [1.5 * ahead, -1.5 * ahead, [1.5, 0, 0], 1.5 * ahead * [-1, 1, 1]]
    ) + np.float32([0, 0, 0.9])
    boxes, points, features = on(
        device, np.float32([[0, 0, 0, 1, 4, 1, angle]]), cloud, [[1.0], [2], [3], [4]]
    )
    inside = np.int32([[1, 1, 0, 0]])
    filled(device, lambda out: roi.points_in_boxes_cpu(boxes, points, out), inside)
    filled(device, lambda out: roi.points_in_boxes_gpu(boxes[None], points[None], out), inside - 1)
    filled(
        device,
        lambda out: roi.points_in_boxes_batch(boxes[None], points[None], out),
        inside[..., None],
    )
    cells = np.int32([1, 0]), np.int32([1, 1, 1, 0]), np.float32([2, 1])
    outs = [values.reshape(1, 2, 1, 1, -1) for values in cells]
    filled(device, lambda *outs: roi.forward(boxes, points, features, *outs, 0), *outs)


def test_point_ops_take_their_sizes_first(device):
    points, queries = rules.lattice(20), rules.lattice(7, seed=1)
    xyz, centres = on(device, points[None], queries[None])
    rows, query = (
        rules.ball(points, queries, 1.5, 3, 1),
        ext("ball_query.ball_query_ext").ball_query_wrapper,
    )
    filled(device, lambda out: query(1, 20, 7, 1, 1.5, 3, centres, xyz, out), rows[None])
    squares, near = rules.nearest(points, queries, 2)
    knn = ext("knn.knn_ext").knn_wrapper
    filled(device, lambda *outs: knn(1, 20, 7, 2, xyz, centres, *outs), near[None], squares[None])
    groups, (idx,) = ext("group_points.group_points_ext"), on(device, rows[None])
    same_when_filled(
        device,
        lambda x, out: groups.forward(1, 4, 20, 7, 3, x, idx, out),
        lambda grad, total: groups.backward(1, 4, 20, 7, 3, grad, idx, total),
        lambda x: x[:, :, rows],
        torch.randn(1, 4, 20),
    )


def test_sparse_convolution(device):
    sparse, shape = ext("spconv.sparse_conv_ext"), [3, 3, 3]
    coords, x, weight = (
        torch.ones(1, *shape).nonzero().int(),
        torch.randn(27, 2),
        torch.randn(*shape, 2, 4),
    )
    window = shape, [1] * 3, [1] * 3, [1] * 3, [0] * 3
    _, *pairs = sparse.get_indice_pairs_3d(coords.to(device), 1, shape, shape, *window, 1, 0)
    found = sparse.indice_conv_fp32(*on(device, x.double(), weight.double()), *pairs, 27, 0, 1)
    dense = torch.conv3d(
        x.T.reshape(2, *shape).double(), weight.permute(4, 3, 0, 1, 2).double(), padding=1
    )
    same(found, dense.flatten(1).T)

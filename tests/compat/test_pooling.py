"""The box and grid extensions of mmcv, where z is a box's bottom, and OpenPCDet, its centre."""

from functools import partial

import numpy as np
import pytest
import torch

from tests.compat.comparing import filled, on, same, same_when_filled, same_with_gradients
from tests.support import box_references, point_references
from tests.support.internals import drop_in
from voxelops.compat import mmcv

EXT = drop_in("mmcv._ext")
AWARE = drop_in("pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda")
POINTS = np.random.default_rng(0).uniform(0, 3, (200, 3)).astype(np.float32)
BOXES = np.float32([[1, 1, 1, 2, 1.5, 2, 0.4], [9, 9, 9, 1, 1, 1, 0], [2, 2, 2, 1, 0.7, 1, -2]])
STANDING = BOXES - np.float32([0, 0, 0.5, 0, 0, 0, 0]) * BOXES[:, 5:6]


@pytest.mark.parametrize(("method", "mode"), [(0, "max"), (1, "avg")])
def test_pooling_into_cells(device, method, mode):
    size, features = (2, 3, 1), torch.randn(200, 4)
    lists = np.zeros((3, *size, 5), np.int32)
    for cell, rows in point_references.box_cells(POINTS, BOXES, size).items():
        lists[cell][: 1 + len(rows)] = [len(rows[:4]), *rows[:4]]
    members = [torch.tensor(cell[1 : 1 + cell[0]]) for cell in lists.reshape(-1, 5)]
    points, boxes, standing = on(device, POINTS, BOXES, STANDING)

    def rule(x):
        reduce = torch.mean if method else torch.amax
        cells = [reduce(x[rows], 0) if len(rows) else torch.zeros(4) for rows in members]
        return torch.stack(cells).view(3, *size, 4)

    wrapper = drop_in("pcdet.ops.roiaware_pool3d.roiaware_pool3d_utils").RoIAwarePool3dFunction
    for function in (
        partial(mmcv.RoIAwarePool3d(size, 5, mode), standing, points),
        lambda x: wrapper.apply(boxes, points, x, size, 5, mode),
    ):
        same_with_gradients(device, function, rule, features)

    def check(forward, backward):
        argmax, found = on(device, np.zeros((3, *size, 4), np.int32), np.zeros_like(lists))
        ways = (
            lambda x, out: forward(points, x, argmax, found, out),
            lambda grad, total: backward(found, argmax, grad, total),
        )
        same_when_filled(device, *ways, rule, features)
        same(found, lists)

    check(
        partial(EXT.roiaware_pool3d_forward, standing, pool_method=method),
        partial(EXT.roiaware_pool3d_backward, pool_method=method),
    )
    check(lambda *a: AWARE.forward(boxes, *a, method), lambda *a: AWARE.backward(*a, method))


def test_pooling_points(device):
    features = np.random.default_rng(1).normal(size=(200, 2)).astype(np.float32)
    pooled, empty = np.zeros((1, 3, 12, 5), np.float32), np.int32([[0, 1, 0]])
    for at in (0, 2):
        rows = np.resize(np.flatnonzero(point_references.inside(POINTS, BOXES)[at]), 12)
        pooled[0, at] = np.concatenate([POINTS, features], 1)[rows]
    assert len(set(rows)) < 12
    smaller = BOXES - np.float32([0, 0, 0, 0.25, 0.5, 0.5, 0])
    given = on(device, *(array[None] for array in (POINTS, features, BOXES, STANDING, smaller)))
    xyz, x, boxes, standing, smaller = given
    wrapper = drop_in("pcdet.ops.roipoint_pool3d.roipoint_pool3d_utils").RoIPointPool3dFunction
    for found in (
        mmcv.RoIPointPool3d(12)(xyz, x, standing),
        wrapper.apply(xyz, x, smaller, [0.25, 0.5, 0.5], 12),
    ):
        same(found[0], pooled)
        same(found[1], empty)
    filled(device, partial(EXT.roipoint_pool3d_forward, xyz, standing, x), pooled, empty)
    pcdet = drop_in("pcdet.ops.roipoint_pool3d.roipoint_pool3d_cuda")
    filled(device, partial(pcdet.forward, xyz, boxes, x), pooled, empty)


def test_the_margins_of_points_in_boxes(device):
    places = np.float32([[1, 0, 1], [0, 1.005, 0], [1.02, 0, 0], [0, 0, 1.005]])
    points, boxes = on(device, places, np.float32([[9, 0, 0, 2, 2, 2, 0], [0, 0, 0, 2, 2, 2, 0]]))
    first = partial(AWARE.points_in_boxes_gpu, boxes[None], points[None])
    filled(device, first, np.int32([[1, -1, -1, -1]]))
    every = partial(AWARE.points_in_boxes_cpu, boxes, points)
    filled(device, every, np.int32([[0, 0, 0, 0], [1, 1, 0, 0]]))


def test_overlaps_and_suppression(device):
    pcdet = drop_in("pcdet.ops.iou3d_nms.iou3d_nms_cuda")
    solid = np.float32(box_references.scene(12, 7, side=6))
    (boxes,) = on(device, solid)

    def overlaps(flat):
        pairs = np.repeat(flat, 12, 0), np.tile(flat, (12, 1))
        areas = np.float32(box_references.shapely_area(*pairs)).reshape(12, 12)
        return areas, areas / (areas.diagonal() + areas.diagonal()[:, None] - areas)

    flat = np.float64(solid[:, [0, 1, 3, 4, 6]])
    areas, iou = overlaps(flat)
    for name, expected in {
        "overlap_bev_gpu": areas,
        "iou_bev_gpu": iou,
        "iou_bev_cpu": iou,
    }.items():
        filled(device, partial(getattr(pcdet, f"boxes_{name}"), boxes, boxes[:5]), expected[:, :5])
    for function, expected in (
        (pcdet.boxes_aligned_overlap_bev_gpu, areas),
        (pcdet.paired_boxes_overlap_bev_gpu, areas),
        (pcdet.boxes_aligned_iou_bev_cpu, iou),
    ):
        filled(
            device, partial(function, boxes[:-1], boxes[1:]), expected.diagonal(1)[:, None].copy()
        )
    for nms, matrix in (
        (pcdet.nms_gpu, iou),
        (pcdet.nms_normal_gpu, overlaps(flat * [1, 1, 1, 1, 0])[1]),
    ):
        keep = torch.zeros(12, dtype=torch.int64)
        kept = keep[: nms(boxes, keep, 0.1)].tolist()
        assert kept == list(box_references.greedy(matrix, -np.arange(12), 0.1))
        assert len(kept) < 12


def test_bev_pool(device):
    pcdet, shape = drop_in("pcdet.ops.bev_pool.bev_pool_ext"), (2, 3, 4, 5)
    places, lengths = np.int32([[0, 4, 2, 1], [3, 0, 1, 0], [4, 0, 0, 0]]), np.int32([3, 2, 1])
    runs = on(device, np.repeat(places, lengths, 0), lengths, np.int32([0, 3, 5]))

    def rule(x):
        out = torch.zeros(*shape, 2)
        out[1, 2, 0, 4], out[0, 1, 3, 0] = x[:3].sum(0), x[3:5].sum(0)
        return out

    same_when_filled(
        device,
        lambda x, out: out.copy_(pcdet.bev_pool_forward(x, *runs, *shape)),
        lambda grad, total: total.copy_(pcdet.bev_pool_backward(grad, *runs, *shape)),
        rule,
        torch.randn(6, 2),
    )


@pytest.mark.parametrize("size", [0, 50])
def test_ranks_within_groups(device, size):
    groups = np.random.default_rng(0).integers(0, 7, size) * 1000
    ranks = np.int64([(groups[:at] == group).sum() for at, group in enumerate(groups)])
    pcdet = drop_in("pcdet.ops.ingroup_inds.ingroup_inds_cuda")
    filled(device, partial(pcdet.forward, *on(device, groups)), ranks)

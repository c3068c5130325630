"""The drop-ins for mmcv, pytorch3d and OpenPCDet: their layouts, conventions and quirks."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from voxelops.compat import iou3d_nms_utils, mmcv, pytorch3d

POINTS = [[2.5, 0.5, 0.5, 1], [0.5, 1.5, 0.5, 2], [2.6, 0.6, 0.6, 3], [9, 0, 0, 4], [2.7, 0, 0, 5]]
GRID = [1, 1, 1], [0, 0, 0, 4, 2, 1]
# A box, the same turned by a quarter and raised by half its height, and a distant one.
SOLIDS = [[0, 0, 0, 4, 2, 2, 0], [0, 0, 1, 4, 2, 2, math.pi / 2], [9, 9, 0, 4, 2, 2, 0]]
UPRIGHT = [[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30], [0, 0, 10, 9]]
SCORES = [0.8, 0.9, 0.2, 0.5]


@pytest.fixture
def floats(device):
    return lambda values: torch.tensor(values, dtype=torch.float32, device=device)


def close(found, expected):
    np.testing.assert_allclose(found.detach().cpu(), expected, atol=1e-6)


def test_voxelization(floats):
    layer = mmcv.Voxelization(*GRID, 2, (1, 5))
    assert layer.grid_size.tolist() == [4, 2, 1]
    assert layer(floats(POINTS))[1].tolist() == [[0, 0, 2]]
    voxels, coords, counts = layer.eval()(floats(POINTS))
    assert voxels[..., 3].tolist() == [[1, 3], [2, 0]]
    assert (coords.tolist(), counts.tolist()) == ([[0, 0, 2], [0, 1, 0]], [2, 1])
    each = mmcv.voxelization(floats(POINTS), *GRID, -1, -1)
    assert each.tolist() == [[0, 0, 2], [0, 1, 0], [0, 0, 2], [-1, -1, -1], [0, 0, 2]]


def test_dynamic_scatter_and_gather(floats):
    features = floats([[1], [2], [3], [4], [3]]).requires_grad_()
    coords = mmcv.voxelization(floats(POINTS), *GRID, -1)
    best, sites = mmcv.DynamicScatter(*GRID, False)(features, coords)
    assert (best.tolist(), sites.tolist()) == ([[3], [2]], [[0, 0, 2], [0, 1, 0]])
    best.sum().backward()
    assert features.grad.flatten().tolist() == [0, 1, 1, 0, 0]
    batched = torch.cat([floats([[0], [0], [1], [1], [1]]).int(), coords], 1)
    assert mmcv.DynamicScatter(*GRID, True)(features, batched)[0].tolist() == [[1], [2], [3]]
    assert mmcv.gather_points(features.T[None], floats([[3, 0]]).int()).tolist() == [[[4, 1]]]


def test_overlaps(floats):
    solids = floats(SOLIDS).requires_grad_()
    close(mmcv.boxes_overlap_bev(solids[:1], solids), [[8, 4, 0]])
    close(mmcv.boxes_iou3d(solids[:1], solids), [[1, 1 / 7, 0]])
    iou = mmcv.diff_iou_rotated_3d(solids[None, :1], solids[None, 1:2])
    close(iou, [[1 / 7]])
    assert torch.autograd.grad(iou.sum(), solids)[0][0, 2] > 0
    bar, dot = floats([[0, 0, 8, 1, math.pi / 4]]), floats([[2, 2, 0.5, 0.5, 0]])
    close(mmcv.box_iou_rotated(dot, bar, "iof"), [[1]])
    close(mmcv.box_iou_rotated(dot, bar, "iof", aligned=True, clockwise=False), [0])
    close(mmcv.diff_iou_rotated_2d(dot[None], bar[None]), [[1 / 32]])


def test_nms(floats):
    boxes, scores = floats(UPRIGHT), floats(SCORES)
    dets, keep = mmcv.nms(boxes, scores, 0.5)
    assert keep.tolist() == [1, 2]
    close(dets, [[1, 1, 11, 11, 0.9], [20, 20, 30, 30, 0.2]])
    assert mmcv.nms(boxes, scores, 0.95, score_threshold=0.5)[1].tolist() == [1, 0]
    assert mmcv.nms(boxes, scores, 0.95, max_num=3)[1].tolist() == [1, 0, 3]
    assert isinstance(mmcv.nms(np.float32(UPRIGHT), np.float32(SCORES), 0.5)[1], np.ndarray)


def test_nms_match():
    dets = np.float32([[0, 0, 2, 2, 0.5], [5, 5, 6, 6, 0.7], [0, 0, 2, 1, 0.9], [0, 1, 2, 2, 0.1]])
    for given in (dets, torch.tensor(dets)):
        groups = mmcv.nms_match(given, 0.5)
        assert [group.tolist() for group in groups] == [[2, 0], [1], [3]]
        assert type(groups[0]) is type(given)
    assert mmcv.nms_match(dets[:0], 0.5) == []


def test_batched_nms(floats):
    given = floats(UPRIGHT), floats(SCORES), floats([0, 1, 1, 0])
    config = {"type": "nms", "iou_threshold": 0.5, "split_thr": 2}
    assert mmcv.batched_nms(*given, config)[1].tolist() == [1, 0, 2]
    assert mmcv.batched_nms(*given, config, class_agnostic=True)[1].tolist() == [1, 2]
    assert mmcv.batched_nms(*given, None)[1].tolist() == [1, 0, 3, 2]
    turned = floats([[0, 0, 4, 2, 0.1]] * 4)
    dets, keep = mmcv.batched_nms(turned, *given[1:], config | {"type": "nms_rotated"})
    assert (dets.shape, keep.tolist()) == ((2, 6), [1, 0])
    with pytest.raises(NotImplementedError, match="nms_match"):
        mmcv.batched_nms(*given, {"type": "nms_match"})


def test_rotated_and_3d_nms(floats):
    solids, scores = floats(SOLIDS), floats([0.5, 0.9, 0.1])
    assert mmcv.nms3d(solids, scores, 0.5).tolist() == [1, 0, 2]
    assert mmcv.nms3d(solids, scores, 0.3).tolist() == [1, 2]
    assert mmcv.nms3d_normal(solids, scores, 0.5).tolist() == [1, 2]
    flat = solids[:, [0, 1, 3, 4, 6]]
    dets, keep = mmcv.nms_rotated(flat, scores, 0.3, floats([0, 1, 2]), clockwise=False)
    assert keep.tolist() == [1, 2]
    assert torch.equal(dets[:, :5], flat[1:])
    assert mmcv.nms_rotated(flat[:0], scores[:0], 0.3)[1] is None


def test_points_in_boxes_measure_z_from_the_bottom(floats):
    points, boxes = floats([[[0, 0, -0.5], [0, 0, 0], [0, 0, 2], [0, 0, 2.5]]]), floats([SOLIDS])
    first = mmcv.points_in_boxes_part(points, boxes)
    assert (first.dtype, first.tolist()) == (torch.int32, [[-1, 0, 0, 1]])
    every = mmcv.points_in_boxes_all(points, boxes)
    assert every.tolist() == [[[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]]
    close(boxes, [SOLIDS])


def test_openpcdet(floats):
    solids, scores, ops = floats(SOLIDS), floats([0.5, 0.9, 0.1]), iou3d_nms_utils
    close(ops.boxes_iou_bev(solids[:1], solids), [[1, 1 / 3, 0]])
    close(ops.boxes_iou3d_gpu(solids[:1], solids), [[1, 1 / 7, 0]])
    close(ops.boxes_aligned_iou3d_gpu(solids[:2], solids[1:]), [[1 / 7], [0]])
    assert ops.boxes_bev_iou_cpu(np.array(SOLIDS), np.array(SOLIDS)).dtype == np.float32
    keep, nothing = ops.nms_gpu(solids, scores, 0.5, NMS_TYPE="nms_gpu")
    assert (keep.tolist(), nothing) == ([1, 0, 2], None)
    assert ops.nms_gpu(solids, scores, 0.3, pre_maxsize=2)[0].tolist() == [1]
    assert ops.nms_normal_gpu(solids, scores, 0.5)[0].tolist() == [1, 2]


def test_splatting_adds_in_place(floats):
    densities = floats([[[[[1, 0, 0]]]]])
    features, returned = pytorch3d.add_points_features_to_volume_densities_features(
        floats([[[-1.25, 0, 0], [0.5, 0, 0]]]), floats([[[7], [2]]]), densities, None
    )
    assert returned is densities
    close(densities.flatten(), [1.75, 0.5, 0.5])
    close(features.flatten(), [3, 2, 2])


def test_pointclouds_to_volumes(floats):
    class Batch(SimpleNamespace):
        def __len__(self):
            return 2

    clouds = Batch(
        points_padded=lambda: floats([[[-2, 0, 0], [2, 0, 0]], [[2, 0, 0], [0, 0, 0]]]),
        features_padded=lambda: floats([[[1], [2]], [[3], [9]]]),
        num_points_per_cloud=lambda: floats([2, 1]).long(),
    )
    volumes = Batch(
        world_to_local_coords=lambda points: points / 2,
        densities=lambda: floats([[[[[0, 0, 0]]]]] * 2),
        features=lambda: None,
        get_grid_sizes=lambda: floats([[1, 1, 3], [1, 1, 2]]).long(),
        update_padded=lambda new_densities, new_features: new_features,
    )
    close(pytorch3d.add_pointclouds_to_volumes(clouds, volumes).flatten(), [1, 0, 2, 0, 3, 0])

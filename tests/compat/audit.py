"""Holds each call that a running detector makes of voxelops to an independent reference."""

import itertools
from collections import Counter
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
import shapely
import torch

from tests.support import box_references, references


def assert_near(actual, expected, what):
    """Against the largest value, since random weights leave deep layers with tiny ones."""
    scale = float(expected.abs().max())
    assert scale > 0, what
    torch.testing.assert_close(
        actual.double(), expected, rtol=0, atol=1e-5 * scale, msg=lambda text: f"{what}: {text}"
    )


def _reached_sites(coords, out_shape, layer):
    stride, padding = torch.tensor([1, *layer.stride]), torch.tensor([0, *layer.padding])
    found = []
    for offset in itertools.product(*map(range, layer.kernel_size)):
        corners = coords.long() + padding - torch.tensor([0, *offset])
        sites = corners[(corners % stride == 0).all(1)] // stride
        found.append(sites[(sites >= 0).all(1) & (sites[:, 1:] < torch.tensor(out_shape)).all(1)])
    return np.unique(torch.cat(found).numpy(), axis=0)


def _convolution(layer, inputs, y, seen):
    (x,), kernel = inputs, layer.kernel_size
    stride, padding = layer.stride, layer.padding
    if layer.subm:
        stride, padding = (1, 1, 1), [k // 2 for k in kernel]
    axes = zip(x.spatial_shape, kernel, stride, padding, strict=True)
    assert y.spatial_shape == [(n + 2 * p - k) // s + 1 for n, k, s, p in axes]
    sites = x.indices if layer.subm else _reached_sites(x.indices, y.spatial_shape, layer)
    assert np.array_equal(y.indices, sites)
    assert layer.bias is None

    table = references.neighbors(x.indices, x.spatial_shape, y.indices, kernel, stride, padding)
    links = [(rows[rows >= 0].long(), rows >= 0) for rows in table]
    features, weight = x.features.detach().double(), layer.weight.detach().double().flatten(1, 3)
    expected = features.new_zeros(y.features.shape)
    for k, (rows, live) in enumerate(links):
        expected[live] += features[rows] @ weight[:, k].T
    assert_near(y.features.detach(), expected, "convolution")
    seen["convolution"] += 1
    if not y.features.requires_grad:
        return

    def backward(grad):
        grad, to_features = grad.double(), torch.zeros_like(features)
        for k, (rows, live) in enumerate(links):
            to_features[rows] += grad[live] @ weight[:, k]
        to_weight = torch.stack([grad[live].T @ features[rows] for rows, live in links], 1)
        wanted.update(weight=to_weight.view(layer.weight.shape), features=to_features)

    def check(name, grad):
        assert_near(grad, wanted[name], f"gradient of {name}")
        seen[f"gradient of {name}"] += 1

    wanted = {}
    y.features.register_hook(backward)
    layer.weight.register_hook(lambda grad: check("weight", grad))
    if x.features.requires_grad:  # which feed this layer alone in a plain stack
        x.features.register_hook(lambda grad: check("features", grad))


def _voxelization(layer, inputs, result, seen):
    points, grid = inputs[0].numpy(), (layer.voxel_size, layer.point_cloud_range)
    if layer.max_num_points == -1:
        _, cells, rows = references.voxelize(points, *grid, None)
        assert np.array_equal(result, np.where(rows[:, None] >= 0, cells[rows], -1))
    else:
        limits = layer.max_num_points, layer.max_voxels[0 if layer.training else 1]
        members, cells, _ = references.voxelize(points, *grid, *limits)
        voxels = np.zeros((len(members), layer.max_num_points, points.shape[1]), np.float32)
        for voxel, kept in zip(voxels, members, strict=True):
            voxel[: len(kept)] = points[kept]
        for actual, expected in zip(result, (voxels, cells, list(map(len, members))), strict=True):
            assert np.array_equal(actual, expected), "voxelization"
    seen["voxelization"] += 1


def _scatter(layer, inputs, result, seen):
    inside = (inputs[1] >= 0).all(1)
    values, (cells, rows) = inputs[0][inside].double(), inputs[1][inside].unique(True, True, dim=0)
    reduce, rows = "mean" if layer.average_points else "amax", rows[:, None].expand_as(values)
    expected = values.new_zeros(len(cells), values.shape[1])
    assert torch.equal(result[1], cells)
    expected.scatter_reduce_(0, rows, values, reduce, include_self=False)
    assert_near(result[0], expected, "scatter")
    seen["scatter"] += 1


def _suppression(boxes, scores, threshold, keep, seen):
    shapes = box_references.polygons(boxes.numpy())
    a, b = shapely.STRtree(shapes).query(shapes)
    common, areas = shapely.area(shapely.intersection(shapes[a], shapes[b])), shapely.area(shapes)
    iou = np.zeros((len(boxes), len(boxes)))
    iou[a, b] = common / (areas[a] + areas[b] - common)
    assert keep.tolist() == box_references.greedy(iou, scores.numpy(), threshold), "suppression"
    seen["suppression"] += 1


CHECKS = {
    "SubMConv3d": _convolution,
    "SparseConv3d": _convolution,
    "VoxelizationByGridShape": _voxelization,
    "DynamicScatter": _scatter,
}


@contextmanager
def audited(model):
    """Yields a count of the checks of each kind that the model's calls have passed."""
    from mmdet3d.models.layers import box3d_nms

    seen, nms_rotated = Counter(), box3d_nms.nms_rotated

    def suppress(boxes, scores, threshold):
        result = nms_rotated(boxes, scores, threshold)
        if len(boxes):
            _suppression(boxes, scores, threshold, result[1], seen)
        return result

    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(box3d_nms, "nms_rotated", suppress))
        for layer in model.modules():
            if check := CHECKS.get(type(layer).__name__):
                hook = layer.register_forward_hook(lambda *args, check=check: check(*args, seen))
                stack.enter_context(hook)
        yield seen

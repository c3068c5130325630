"""What test_detectors.py runs in its own process, with the drop-ins switched on."""

import importlib.util
import pickle
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch

import voxelops.compat
from tests.compat import detectors, mmcv_reference
from tests.compat.audit import audited
from tests.compat.comparing import same_with_gradients
from tests.support.box_references import scene, shapely_area
from tests.support.networks import trained
from tests.support.references import random_sites
from tests.support.scans import scan

LIDAR_MODULES = ["diff_iou_rotated", "furthest_point_sample", "gather_points", "knn", "voxelize"]
LIDAR_MODULES += ["points_in_boxes", "roiaware_pool3d", "roipoint_pool3d", "scatter_points"]


def audited_prediction(name):
    """The checks passed, and the number of boxes found."""
    model = detectors.build(name, score_thr=0.0)
    points = scan("nuscenes.pcd.bin" if name == "centerpoint" else "kitti.bin")
    with audited(model) as seen:
        found = detectors.predict(model, points)
    assert found.bboxes_3d.tensor.isfinite().all()
    return dict(seen), len(found)


def audited_training_step():
    """The checks passed, and the weights that the step left alone."""
    model = detectors.build("second").train()
    from mmengine.optim import OptimWrapper

    before = {name: weight.clone() for name, weight in model.named_parameters()}
    cars = torch.tensor([[8, 1.2, -1.6, 3.7, 1.5, 1.6, 0], [15, -1, -1.6, 3.7, 1.6, 1.5, -0.3]])
    optimizer = OptimWrapper(torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0))
    with audited(model) as seen:
        losses = model.train_step(detectors.batch(scan("kitti.bin"), cars), optimizer)
    assert losses["loss"].isfinite()
    assert all(weight.isfinite().all() for weight in model.parameters())
    return dict(seen), [
        name for name, w in model.named_parameters() if torch.equal(w, before[name])
    ]


def predict_with_a_fault(where):
    """Spoils the first convolution's features by a thousandth, or the first voxel's points."""
    model = detectors.build("second")

    def spoil(_layer, _inputs, result):
        (result.features if where == "convolution" else result[0][0]).mul_(1.001)

    layers = model.middle_encoder.conv_input[0], model.data_preprocessor.voxel_layer
    layers[where != "convolution"].register_forward_hook(spoil)
    with audited(model):
        detectors.predict(model, scan("kitti.bin"))


def _every_op(ops):
    torch.manual_seed(0)
    points, scores = torch.rand(300, 4) * torch.tensor([20, 20, 2, 1]), torch.rand(60)
    upright, flat, solid = (torch.tensor(scene(60, columns)) for columns in (4, 5, 7))
    grid, cloud = ([4, 4, 1], [0, 0, 0, 16, 20, 2]), points[None, :, :3].contiguous()
    coords, labels = ops.voxelization(points, *grid, -1, -1), torch.arange(60) % 3

    def with_gradient(op, leaf, *rest):
        result = op(leaf := leaf.clone().requires_grad_(), *rest)
        first = result[0] if isinstance(result, tuple) else result
        return result, torch.autograd.grad(first.square().sum(), leaf)

    def pair(boxes):
        """In float64, since mmcv's polygon loses digits far from the origin."""
        return boxes[None].double(), boxes[None].double() + 0.1

    return {
        "hard": ops.Voxelization(*grid, 3, 20)(points),
        "dynamic": coords,
        "max": with_gradient(ops.DynamicScatter(*grid, False), points, coords),
        "mean": with_gradient(ops.DynamicScatter(*grid, True), points, coords),
        "gather": with_gradient(ops.gather_points, points.T[None].contiguous(), labels[None].int()),
        "diff 2d": with_gradient(ops.diff_iou_rotated_2d, *pair(flat)),
        "diff 3d": with_gradient(ops.diff_iou_rotated_3d, *pair(solid)),
        "rotated": ops.box_iou_rotated(flat, flat[:9], "iof", clockwise=False),
        "aligned": ops.box_iou_rotated(flat, flat + 0.1, aligned=True),
        "iou3d": ops.boxes_iou3d(solid, solid[:9]),
        "bev": ops.boxes_overlap_bev(solid, solid[:9]),
        "nms": ops.nms(upright, scores, 0.1, 1, 0.3, 12),
        "batched": ops.batched_nms(upright, scores, labels, {"iou_threshold": 0.1}),
        "soft": ops.batched_nms(upright, scores, labels, {"type": "soft_nms"}),
        "samples": (ops.furthest_point_sample(cloud, 9), ops.knn(3, cloud)),
        "cells": ops.RoIAwarePool3d(2)(solid, cloud[0], points),
        "members": ops.RoIPointPool3d(4)(cloud, points[None], solid[None]),
        "chamfer": with_gradient(ops.chamfer_distance, cloud[..., :2], flat[None, :, :2].float()),
        "nms_rotated": ops.nms_rotated(flat, scores, 0.1, labels, False),
        "nms3d": (ops.nms3d(solid, scores, 0.1), ops.nms3d_normal(solid, scores, 0.1)),
        "part": ops.points_in_boxes_part(cloud, solid[None]),
        "all": ops.points_in_boxes_all(cloud, solid[None]),
        "cpu": ops.points_in_boxes_cpu(cloud, solid[None]),
    }


def _without_overlays(package):
    """`mmcv.ops` as mmcv wrote it: each module that has an overlay is run again."""
    ops = dict(vars(package))
    for module in LIDAR_MODULES:
        spec = importlib.util.spec_from_file_location(
            f"mmcv.ops.own_{module}", Path(package.__file__).with_name(f"{module}.py")
        )
        spec.loader.exec_module(own := importlib.util.module_from_spec(spec))
        ops |= vars(own)
    return SimpleNamespace(**ops)


class _OnlyMmcvs:
    """Refuses a name whose function is the drop-in's, which would be compared with itself."""

    def __init__(self, ops):
        self.ops = ops

    def __getattr__(self, name):
        found = getattr(self.ops, name)
        assert getattr(found, "__self__", found).__module__.startswith("mmcv."), name
        return found


def ops_that_differ_through_mmcv():
    """mmcv's own Python on the `_ext` drop-in, against `voxelops.compat.mmcv`."""
    voxelops.compat.install()
    import mmcv.ops

    with pytest.raises(NotImplementedError, match="convex_iou"):
        mmcv.ops.convex_iou(torch.rand(3, 18), torch.rand(2, 8))
    assert mmcv.ops.voxelization is voxelops.compat.mmcv.voxelization
    # Its wrappers take every tensor for a CUDA tensor.
    host = {"IntTensor": torch.IntTensor, "FloatTensor": torch.FloatTensor}
    with mock.patch.multiple(torch.cuda, current_device=lambda: -1, **host):
        theirs = _every_op(_OnlyMmcvs(_without_overlays(mmcv.ops)))
    ours = _every_op(voxelops.compat.mmcv)
    differing = []
    for name in ours:
        try:
            torch.testing.assert_close(theirs[name], ours[name])
        except AssertionError as error:
            differing.append((name, str(error)))
    return differing


def compare_sparse_layers():
    """The layers that take the place of mmcv's, against those on a reference of its kernels."""
    voxelops.compat.install()
    import mmcv.ops

    own = mmcv_reference.own_layers()
    assert own.SubMConv3d.__module__.startswith("mmcv")
    assert mmcv.ops.SubMConv3d.__module__.startswith("voxelops")
    coords, features = random_sites(np.random.default_rng(0), [7, 8, 9], 90), torch.randn(90, 3)
    results = []
    for library in (mmcv.ops, own):
        torch.manual_seed(0)
        layers = library.SparseSequential(
            # Cylinder3D shares a key between kernel sizes.
            library.SubMConv3d(3, 4, (1, 3, 3), indice_key="shared"),
            library.SubMConv3d(4, 4, 3, indice_key="shared"),
            torch.nn.Tanh(),
            library.SparseConv3d(4, 5, 3, 2, 1, bias=False, indice_key="down"),
            library.SubMConv3d(5, 6, 1),
            library.SparseInverseConv3d(6, 4, 3, "down"),
            library.SparseConv3d(4, 4, (1, 2, 3), dilation=(1, 1, 2)),
            library.SparseMaxPool3d(2, 2),
            library.SparseConvTranspose3d(4, 2, 3, 2, 1),
        ).double()
        x = features.double().requires_grad_()
        out = layers(library.SparseConvTensor(x, coords.int(), [7, 8, 9], 2)).dense()
        slopes = torch.autograd.grad(out.square().sum(), [x, *layers.parameters()])
        results.append([layers.state_dict(), out, slopes])
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-12)

    # Its autograd functions reach `_ext`, here with pairs that have lost their map.
    calls = mmcv.ops.sparse_functional
    out, pairs, counts = mmcv.ops.sparse_ops.get_indice_pairs(coords.int(), 2, [7, 8, 9], 3, 2)
    weight = torch.randn(3, 3, 3, 3, 2)
    for function, direct, inputs, rows in (
        (calls.SparseConvFunction, calls.indice_conv, [features, weight], len(out)),
        (calls.SparseInverseConvFunction, calls.indice_inverse_conv, [out[:, 1:] / 2, weight], 90),
        (calls.SparseMaxPoolFunction, calls.indice_maxpool, [features], len(out)),
    ):
        same_with_gradients(
            "cpu",
            lambda *x, f=function, n=rows: f.apply(*x, pairs.clone(), counts, n),
            lambda *x, f=direct, n=rows: f(*x, pairs, counts, n),
            *inputs,
        )


def compare_cuda_branches():
    """What mmdetection and mmcv call for CUDA tensors, against what they compute for others."""
    voxelops.compat.install()
    from mmcv.ops import multi_scale_deform_attn as attention
    from mmdet.models.losses import focal_loss

    target, weight = torch.tensor([0, 3, 2, 1]), torch.rand(4)
    same_with_gradients(
        "cpu",
        lambda x: focal_loss.sigmoid_focal_loss(x, target, weight, avg_factor=3),
        lambda x: focal_loss.py_sigmoid_focal_loss(
            x, torch.eye(4)[target, :3], weight, avg_factor=3
        ),
        torch.randn(4, 3),
    )
    same_with_gradients(  # FCAF3D's background is -1
        "cpu",
        lambda x: focal_loss.FocalLoss()(x, torch.tensor([0, -1, 3, 1])),
        lambda x: focal_loss.sigmoid_focal_loss(x, torch.tensor([0, 3, -1, 1])),
        torch.randn(4, 3),
    )
    shapes, function = torch.tensor([[2, 3], [1, 2]]), attention.MultiScaleDeformableAttnFunction
    same_with_gradients(
        "cpu",
        lambda x, *rest: function.apply(x, shapes, torch.tensor([0, 6]), *rest, 64),
        lambda x, *rest: attention.multi_scale_deformable_attn_pytorch(x, shapes, *rest),
        *(torch.rand(1, 8, 2, 4), torch.rand(1, 5, 2, 2, 3, 2), torch.rand(1, 5, 2, 2, 3)),
    )


def compare_refining_layers():
    """H3DNet's head adds to their result in place, and must get the gradient of a plain sum."""
    voxelops.compat.install()
    from mmdet3d.models.roi_heads.bbox_heads.h3d_bbox_head import ConvModule

    layer = ConvModule(3, 3, 1, conv_cfg={"type": "Conv1d"}, inplace=False)
    same_with_gradients(
        "cpu", lambda x: layer(x).add_(x), lambda x: layer.conv(x).relu() + x, torch.randn(2, 3, 5)
    )


def compare_polygons():
    """TR3D's loss calls the steps of mmcv's rotated IoU, whose corners `_ext` sorts."""
    voxelops.compat.install()
    from mmcv.ops.diff_iou_rotated import box2corners, oriented_box_intersection_2d

    def area(a, b):
        return oriented_box_intersection_2d(box2corners(a[None]), box2corners(b[None]))[0][0]

    a, b = torch.tensor(scene(200, 5, side=5)).double().split(100)
    square, turned = [1, 2, 2, 2, 0], [1, 2, 2, 2, np.pi / 4]
    others = torch.tensor([square, turned, [2, 2, 2, 2, 0], [1, 2, 1, 1, 0.3], [9, 9, 1, 1, 0]])
    a, b = torch.cat([a, others[:1].expand(5, 5)]), torch.cat([b, others])
    expected = torch.as_tensor(shapely_area(a.numpy(), b.numpy()))
    assert (expected > 0).sum() > 20
    torch.testing.assert_close(area(a, b), expected, rtol=1e-6, atol=1e-6)


def compare_image_ops():
    """Whole-pixel offsets shift the image, and an aligned RoI on whole pixels crops it."""
    voxelops.compat.install()
    import mmcv.ops

    image = torch.randn(1, 4, 5, 6)
    if not importlib.util.find_spec("torchvision"):
        with pytest.raises(ImportError, match="roi_align needs torchvision"):
            mmcv.ops.RoIAlign(2)(image, torch.zeros(1, 5))
        return
    crop = mmcv.ops.RoIAlign((2, 3), 0.5)(image, torch.tensor([[0.0, 2, 4, 8, 8]]))
    torch.testing.assert_close(crop, image[..., 2:4, 1:4])
    down = torch.tensor([1.0, 0]).repeat(18).view(1, 36, 1, 1).expand(1, 36, 2, 2).contiguous()
    shifted = torch.nn.functional.pad(image[:, :, 1:], (0, 0, 0, 1))
    layer = mmcv.ops.DeformConv2d(4, 6, 3, 2, groups=2, deform_groups=2)
    expected = torch.conv2d(shifted, layer.weight, None, 2, groups=2)
    torch.testing.assert_close(layer(image, down), expected)
    layer = mmcv.ops.ModulatedDeformConv2d(4, 6, 3, 2, deform_groups=2)
    expected = torch.conv2d(shifted / 2, layer.weight, layer.bias.data.normal_(), 2)
    torch.testing.assert_close(layer(image, down, torch.full((1, 18, 2, 2), 0.5)), expected)
    # Of the first output's taps, those in the padding have no slope.
    layer, still = mmcv.ops.ModulatedDeformConv2d(4, 6, 3, 1, 1), torch.zeros(1, 18, 5, 6)
    layer(image, still.requires_grad_(), torch.ones(1, 9, 5, 6)).sum().backward()
    assert still.grad[0, :, 0, 0].view(9, 2).any(1).nonzero().flatten().tolist() == [4, 5, 7, 8]


def _assert_freezes(model, run, folded):
    """`run(model)` gives a tensor. Every normalisation must be folded."""
    expected, frozen = run(trained(model)), pickle.loads(pickle.dumps(voxelops.freeze(model)))
    run(frozen)  # the first call also runs each real `forward`
    with torch.profiler.profile() as profile:
        torch.testing.assert_close(run(frozen), expected)
    assert "aten::batch_norm" not in {event.name for event in profile.events()}
    assert folded in repr(frozen)
    int8 = voxelops.quantize(_Runs(model, run), [None]).model
    assert 0 < (run(int8) - expected).norm() < 0.03 * expected.norm()


class _Runs(torch.nn.Module):
    def __init__(self, model, run):
        super().__init__()
        self.model, self.run = model, run

    def forward(self, _):
        return self.run(self.model)


def compare_frozen_encoder():
    voxelops.compat.install()
    import mmengine
    from mmdet3d.models.middle_encoders import SparseEncoder

    mmengine.init_default_scope("mmdet3d")
    shape, widths = [25, 16, 16], ((8, 8, 16), (16, 16, 16), (16, 16, 24), (24, 24))
    paddings = ((0, 0, 1), (0, 0, 1), (0, 0, (0, 1, 1)), (0, 0))
    options = {"base_channels": 8, "encoder_channels": widths, "encoder_paddings": paddings}
    model = SparseEncoder(4, shape, block_type="basicblock", **options)
    coords = random_sites(np.random.default_rng(0), shape, 300).int()
    features = torch.randn(300, 4).double()
    _assert_freezes(model, lambda m: m(features, coords, 2), "+ residual + relu")


def compare_frozen_mmcv_layers():
    voxelops.compat.install()
    from mmcv import ops

    def block(conv):
        return conv, torch.nn.BatchNorm1d(conv.out_channels), torch.nn.ReLU()

    model = ops.SparseSequential(
        *block(ops.SubMConv3d(8, 9, 3)),
        *block(ops.SparseConv3d(9, 10, 3, 2, 1, bias=False, indice_key="down")),
        *block(ops.SparseConv3d(10, 8, 1)),
        *block(ops.SparseInverseConv3d(8, 4, 3, "down")),
    )
    coords = random_sites(np.random.default_rng(0), [7, 8, 9], 90).int()
    features = torch.randn(90, 8).double()

    def run(model):
        return model(ops.SparseConvTensor(features, coords, [7, 8, 9], 2)).dense()

    _assert_freezes(model, run, "folded: 9 + 10 + 11")

"""What test_detectors.py runs in its own process, with the drop-ins switched on."""

import pytest
import torch

import voxelops.compat
from tests.compat import detectors
from tests.compat.audit import audited
from tests.support.box_references import scene
from tests.support.scans import scan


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
    grid, cloud = ([4, 4, 1], [0, 0, 0, 16, 20, 2]), points[None, :, :3]
    coords, labels = ops.voxelization(points, *grid, -1, -1), torch.arange(60) % 3

    def with_gradient(op, leaf, *rest):
        result = op(leaf := leaf.clone().requires_grad_(), *rest)
        first = result[0] if isinstance(result, tuple) else result
        return result, torch.autograd.grad(first.square().sum(), leaf)

    return {
        "hard": ops.Voxelization(*grid, 3, 20)(points),
        "dynamic": coords,
        "max": with_gradient(ops.DynamicScatter(*grid, False), points, coords),
        "mean": with_gradient(ops.DynamicScatter(*grid, True), points, coords),
        "gather": with_gradient(ops.gather_points, points.T[None].contiguous(), labels[None].int()),
        "diff 2d": with_gradient(ops.diff_iou_rotated_2d, flat[None], flat[None] + 0.1),
        "diff 3d": with_gradient(ops.diff_iou_rotated_3d, solid[None], solid[None] + 0.1),
        "rotated": ops.box_iou_rotated(flat, flat[:9], "iof", clockwise=False),
        "aligned": ops.box_iou_rotated(flat, flat + 0.1, aligned=True),
        "iou3d": ops.boxes_iou3d(solid, solid[:9]),
        "bev": ops.boxes_overlap_bev(solid, solid[:9]),
        "nms": ops.nms(upright, scores, 0.1, 1, 0.3, 12),
        "batched": ops.batched_nms(upright, scores, labels, {"iou_threshold": 0.1}),
        "nms_rotated": ops.nms_rotated(flat, scores, 0.1, labels, False),
        "nms3d": (ops.nms3d(solid, scores, 0.1), ops.nms3d_normal(solid, scores, 0.1)),
        "part": ops.points_in_boxes_part(cloud, solid[None]),
        "all": ops.points_in_boxes_all(cloud, solid[None]),
        "cpu": ops.points_in_boxes_cpu(cloud, solid[None]),
    }


def ops_that_differ_through_mmcv():
    """mmcv's own Python on the `_ext` stand-in, against `voxelops.compat.mmcv`."""
    voxelops.compat.install()
    import mmcv.ops

    with pytest.raises(NotImplementedError, match="softnms"):
        mmcv.ops.soft_nms(torch.rand(3, 4), torch.rand(3))
    theirs, ours = _every_op(mmcv.ops), _every_op(voxelops.compat.mmcv)
    differing = []
    for name in ours:
        try:
            torch.testing.assert_close(theirs[name], ours[name])
        except AssertionError as error:
            differing.append((name, str(error)))
    return differing

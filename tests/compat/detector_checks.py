"""What test_detectors.py runs in its own process, with the drop-ins switched on."""

import pytest
import torch

import voxelops.compat
from tests.compat import detectors
from tests.support.box_references import scene
from tests.support.scans import scan


def count_predictions(name):
    torch.manual_seed(0)
    model = detectors.build(name, score_thr=0.0)
    homes = {type(layer).__module__ for layer in model.modules()}
    assert any(home.startswith("voxelops") for home in homes) == (name in ("second", "centerpoint"))
    found = detectors.predict(
        model, scan("nuscenes.pcd.bin" if name == "centerpoint" else "kitti.bin")
    )
    assert found.bboxes_3d.tensor.isfinite().all()
    return len(found)


def weights_that_a_step_leaves_alone():
    torch.manual_seed(0)
    model = detectors.build("second").train()
    from mmengine.optim import OptimWrapper

    before = {name: weight.clone() for name, weight in model.named_parameters()}
    cars = torch.tensor([[8, 1.2, -1.6, 3.7, 1.5, 1.6, 0], [15, -1, -1.6, 3.7, 1.6, 1.5, -0.3]])
    optimizer = OptimWrapper(torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=0))
    assert model.train_step(detectors.batch(scan("kitti.bin"), cars), optimizer)["loss"].isfinite()
    assert all(weight.isfinite().all() for weight in model.parameters())
    return [name for name, weight in model.named_parameters() if torch.equal(weight, before[name])]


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

"""mmdetection3d's models from their shipped configs, on the drop-ins."""

import importlib.util
import os
from pathlib import Path

import pytest
import torch

import voxelops.compat

needs_detectors = pytest.mark.skipif(
    not importlib.util.find_spec("mmdet3d") and os.environ.get("VOXELOPS_REQUIRE_DETECTORS") != "1",
    reason="mmdet3d is not installed",
)
CONFIGS = {
    "second": "second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py",
    "pointpillars": "pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py",
    "dynamic": "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car.py",
    "centerpoint": "centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py",
}


def build(name, **test_options):
    """With random weights, in evaluation mode. The keywords change the config's `test_cfg`."""
    voxelops.compat.install()
    import mmdet3d.registry
    import mmengine

    folder = Path(mmdet3d.__file__).parent / ".mim" / "configs"
    model = mmengine.Config.fromfile(folder / CONFIGS[name]).model
    model.test_cfg.get("pts", model.test_cfg).update(test_options)
    mmengine.init_default_scope("mmdet3d")
    torch.manual_seed(0)
    return mmdet3d.registry.MODELS.build(model).eval()


def batch(points, cars=None):
    """One scan, and the [N, 7] boxes of its cars for training."""
    from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
    from mmengine.structures import InstanceData

    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
    if cars is not None:
        boxes, labels = LiDARInstance3DBoxes(cars), torch.full((len(cars),), 2)
        sample.gt_instances_3d = InstanceData(bboxes_3d=boxes, labels_3d=labels)
    return {"inputs": {"points": [points]}, "data_samples": [sample]}


@torch.no_grad()
def predict(model, points):
    return model.test_step(batch(points))[0].pred_instances_3d

"""An OpenPCDet checkout's models, fed by its own data processors."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

import voxelops.compat
from benchmarks.zoo.scene import PROPOSALS, Subject, cropped, scenes

MODELS = {
    "SECOND": "kitti_models/second",
    "PointPillars": "kitti_models/pointpillar",
    "PillarNet": "nuscenes_models/cbgs_pillar0075_res2d_centerpoint",
    "CenterPoint": "nuscenes_models/cbgs_voxel01_res3d_centerpoint",
    "CenterPoint-dynamic": "nuscenes_models/cbgs_dyn_pp_centerpoint",
    "VoxelNeXt": "nuscenes_models/cbgs_voxel0075_voxelnext",
    "TransFusion-L": "nuscenes_models/transfusion_lidar",
    "DSVT": "waymo_models/dsvt_pillar",
    "Part-A2": "kitti_models/PartA2",
    "PointRCNN": "kitti_models/pointrcnn",
    "PV-RCNN": "kitti_models/pv_rcnn",
    "PV-RCNN++": "waymo_models/pv_rcnn_plusplus",
    "Voxel-R-CNN": "kitti_models/voxel_rcnn_car",
}


def load(checkout: Path) -> None:
    voxelops.compat.install(cpu=True)
    sys.path.insert(0, str(checkout))
    os.chdir(checkout / "tools")  # configs name one another from there
    for name in ("pcdet.config", "pcdet.datasets", "pcdet.models"):
        importlib.import_module(name)


def _crop(config: Any) -> None:
    data = config.DATA_CONFIG
    if head := config.MODEL.get("ROI_HEAD"):
        head.TARGET_CONFIG.ROI_PER_IMAGE = head.NMS_CONFIG.TEST.NMS_POST_MAXSIZE = PROPOSALS
    if sizes := [step.VOXEL_SIZE for step in data.DATA_PROCESSOR if "VOXEL_SIZE" in step]:
        data.POINT_CLOUD_RANGE, cells = cropped(data.POINT_CLOUD_RANGE, sizes[0][0])
        if layer := config.MODEL.get("BACKBONE_3D", {}).get("INPUT_LAYER"):
            layer.sparse_shape[:2] = config.MODEL.MAP_TO_BEV.INPUT_SHAPE[:2] = cells, cells


def build(name: str, crop: bool) -> Subject:
    from pcdet import models
    from pcdet.config import cfg, cfg_from_yaml_file
    from pcdet.datasets import DatasetTemplate

    config = cfg_from_yaml_file(f"cfgs/{MODELS[name]}.yaml", cfg)
    if crop:
        _crop(config)
    data, classes = config.DATA_CONFIG, config.CLASS_NAMES
    data.DATA_AUGMENTOR.AUG_CONFIG_LIST = []  # they draw on a whole data set
    sets = {mode: DatasetTemplate(data, classes, mode, Path()) for mode in (False, True)}
    model = models.build_network(config.MODEL, len(classes), sets[True])
    shown = scenes(len(data.POINT_FEATURE_ENCODING.src_feature_list), crop)

    def batch(training: bool) -> Any:
        samples = []
        for scene in shown[: 1 + training]:
            sample = {"points": scene.points.numpy().copy()}
            if training:
                velocity = 2 * MODELS[name].startswith("nuscenes")
                sample["gt_boxes"] = np.pad(scene.boxes.numpy(), ((0, 0), (0, velocity)))
                sample["gt_names"] = np.array([classes[0]] * len(scene.boxes))
            samples.append(sets[training].prepare_data(sample))
        joined = DatasetTemplate.collate_batch(samples)
        models.load_data_to_gpu(joined)
        return joined

    def predict() -> list[Tensor]:
        found = model(batch(False))[0][0]
        return [found["pred_boxes"], found["pred_scores"]]

    return Subject(model, predict, lambda: model(batch(True))[0]["loss"].mean())

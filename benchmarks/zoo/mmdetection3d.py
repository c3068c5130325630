"""mmdetection3d's models, from the configs that it ships."""

import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

import voxelops.compat
from benchmarks.zoo.scene import PROPOSALS, Scene, Subject, cropped, scenes


class Model(NamedTuple):
    config: str
    columns: int = 4
    points: int | None = None
    indoor: bool = False
    """Then the scan is shrunk to the size of a room."""
    names_cuda: bool = False


_NUS = "8xb4-cyclic-20e_nus-3d"
_KITTI = "80e_kitti-3d-3class"
_SEMANTIC = "8xb2-laser-polar-mix-3x_semantickitti"
MODELS = {
    "SECOND": Model(f"second/second_hv_secfpn_8xb6-{_KITTI}"),
    "PointPillars": Model("pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class"),
    "PointPillars-dynamic": Model(
        "dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car"
    ),
    "CenterPoint": Model(f"centerpoint/centerpoint_voxel01_second_secfpn_{_NUS}", 5),
    "CenterPoint-DCN": Model(f"centerpoint/centerpoint_voxel01_second_secfpn_head-dcn_{_NUS}", 5),
    "SA-SSD": Model(f"sassd/sassd_8xb6-{_KITTI}"),
    "Part-A2": Model(f"parta2/parta2_hv_secfpn_8xb2-cyclic-{_KITTI}"),
    "PointRCNN": Model("point_rcnn/point-rcnn_8xb2_kitti-3d-3class", points=16384),
    "PV-RCNN": Model(f"pv_rcnn/pv_rcnn_8xb2-{_KITTI}"),
    "3DSSD": Model("3dssd/3dssd_4xb4_kitti-3d-car", points=16384),
    "MVXNet": Model(f"mvxnet/mvxnet_fpn_dv_second_secfpn_8xb2-{_KITTI}"),
    "VoteNet": Model("votenet/votenet_8xb16_sunrgbd-3d", 4, 20000, True),
    "ImVoteNet": Model("imvotenet/imvotenet_stage2_8xb16_sunrgbd-3d", 4, 20000, True),
    "H3DNet": Model("h3dnet/h3dnet_8xb3_scannet-seg", 4, 8192, True),
    "Group-Free": Model("groupfree3d/groupfree3d_head-L6-O256_4xb8_scannet-seg", 3, 8192, True),
    "PointNet++": Model("pointnet2/pointnet2_ssg_2xb16-cosine-50e_s3dis-seg", 9, 4096, True),
    "PAConv": Model("paconv/paconv_ssg-cuda_8xb8-cosine-200e_s3dis-seg", 9, 4096, True),
    "DGCNN": Model("dgcnn/dgcnn_4xb32-cosine-100e_s3dis-seg_test-area5", 9, 4096, True),
    "Cylinder3D": Model("cylinder3d/cylinder3d_4xb4-3x_semantickitti"),
    **{
        f"MinkUNet-{end}": Model(f"minkunet/minkunet34_w32_{end}_{_SEMANTIC}", names_cuda=True)
        for end in ("spconv", "minkowski", "torchsparse")
    },
    "SPVCNN": Model("spvcnn/spvcnn_w32_8xb2-amp-15e_semantickitti", names_cuda=True),
    "FCAF3D": Model("fcaf3d/fcaf3d_2xb8_sunrgbd-3d-10class", 6, indoor=True),
    "TR3D": Model("projects/TR3D/configs/tr3d_1xb16_sunrgbd-3d-10class", 6, indoor=True),
}
IN_CHECKOUT = [name for name, row in MODELS.items() if row.config.startswith("projects/")]
"""The installed package lacks these."""
_IMAGE = (96, 320)
# A camera that looks along x.
_PROJECTION: list[list[float]] = [[160.0, -180, 0, 0], [48, 0, -180, 0], [1, 0, 0, 0], [0, 0, 0, 1]]


def load(checkout: Path | None) -> None:
    if checkout:
        sys.path.append(str(checkout))  # for its projects alone
        os.chdir(checkout)
    importlib.import_module("mmdet3d.models")
    importlib.import_module("mmengine").init_default_scope("mmdet3d")


def _sections(config: Any) -> Iterator[Any]:
    if isinstance(config, dict):
        yield config
    if isinstance(config, dict | list | tuple):
        for value in config.values() if isinstance(config, dict) else config:
            yield from _sections(value)


def _crop(model: Any) -> None:
    """A config repeats its range and its grid's size in many places."""
    if "roi_head" in model and "rcnn" in model.test_cfg:
        for section in _sections([model.test_cfg.rpn, model.train_cfg.rcnn]):
            section.update({key: PROPOSALS for key in ("nms_post", "num") if key in section})
    grid = model.data_preprocessor.get("voxel_layer")
    if not grid or model.data_preprocessor.get("voxel_type") in ("cylindrical", "minkunet"):
        return
    limits, cells = cropped(grid.point_cloud_range, grid.voxel_size[0])
    for section in _sections(model):
        for key, value in section.items():
            if key in ("point_cloud_range", "pc_range"):
                section[key] = limits[: len(value)]
            elif key == "ranges":
                section[key] = [[*limits[:2], old[2], *limits[3:5], old[5]] for old in value]
            elif key in ("sparse_shape", "output_shape"):
                section[key] = [*value[:-2], cells, cells]
            elif key == "grid_size" and isinstance(value, list):
                section[key] = [cells, cells, value[2]]


def _sample(scene: Scene, indoor: bool, label: int, background: int) -> Any:
    from mmdet3d import structures
    from mmengine.structures import InstanceData

    kind = structures.DepthInstance3DBoxes if indoor else structures.LiDARInstance3DBoxes
    boxes, owners = scene.boxes, scene.owners()
    if scene.points.shape[1] == 5:  # nuScenes, whose boxes have a velocity
        boxes = torch.nn.functional.pad(boxes, (0, 2))
    facts = {"box_type_3d": kind, "lidar2img": _PROJECTION, "img_shape": _IMAGE}
    facts |= {"depth2img": [row[:3] for row in _PROJECTION[:3]], "ori_shape": _IMAGE}
    sample = structures.Det3DDataSample(metainfo=facts)
    sample.gt_instances_3d = InstanceData(
        bboxes_3d=kind(boxes, boxes.shape[1], origin=(0.5, 0.5, 0.5)),
        labels_3d=torch.full((len(boxes),), label),
    )
    sample.gt_pts_seg = structures.PointData(
        pts_semantic_mask=torch.where(owners < 0, background, label), pts_instance_mask=owners + 1
    )
    return sample


def build(name: str, crop: bool) -> Subject:
    import mmdet3d.registry
    import mmengine

    row = MODELS[name]
    voxelops.compat.install(cpu=row.names_cuda)
    folder = Path() if name in IN_CHECKOUT else Path(mmdet3d.__file__).parent / ".mim" / "configs"
    config = mmengine.Config.fromfile(folder / f"{row.config}.py").model
    if "mode" in config.get("test_cfg", ()):
        config.test_cfg.mode = "whole"  # the points are one block already
    if crop:
        _crop(config)
    model = mmdet3d.registry.MODELS.build(config)
    shown = scenes(row.columns, crop, row.points, 0.15 if row.indoor else 1)
    # Cars are the last of KITTI's three classes. ScanNet's detectors have 18, then background.
    label, background = 2 * ("3class" in row.config), 18 if "scannet" in row.config else 1

    def batch(size: int) -> dict[str, Any]:
        inputs = {"points": [scene.points.clone() for scene in shown[:size]]}
        if "img_backbone" in config:
            inputs["img"] = [torch.rand(3, *_IMAGE) * 255 for _ in range(size)]
        samples = [_sample(scene, row.indoor, label, background) for scene in shown[:size]]
        return {"inputs": inputs, "data_samples": samples}

    def predict() -> list[Tensor]:
        found = model.test_step(batch(1))[0]
        if "pred_instances_3d" in found:
            return [found.pred_instances_3d.bboxes_3d.tensor, found.pred_instances_3d.scores_3d]
        return [found.pts_seg_logits.pts_seg_logits]

    def loss() -> Any:
        return model.parse_losses(model(**model.data_preprocessor(batch(2), True), mode="loss"))[0]

    return Subject(model, predict, loss)

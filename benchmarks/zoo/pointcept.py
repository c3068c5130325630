"""A Pointcept checkout's segmenters, fed by its own grid sampling."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import torch

import voxelops.compat
from benchmarks.zoo.scene import Subject, scenes

MODELS = {
    "SpUNet": "nuscenes/semseg-spunet-v1m1-0-base",
    "MinkUNet": "semantic_kitti/semseg-minkunet34c-0-base",
    "SPVCNN": "semantic_kitti/semseg-spvcnn-v1m1-0-base",
    "OA-CNNs": "scannet/semseg-oacnns-v1m1-0-base",
    "PTv1": "scannet/semseg-pt-v1-0-base",
    "PTv2": "nuscenes/semseg-pt-v2m2-0-base",
    "PTv3": "nuscenes/semseg-pt-v3m1-0-base",
}


def load(checkout: Path) -> None:
    voxelops.compat.install(cpu=True, torchsparse="1.4")
    sys.path.insert(0, str(checkout))
    os.chdir(checkout)
    for name in ("pointcept.models", "pointcept.datasets.transform", "pointcept.utils.config"):
        importlib.import_module(name)


def build(name: str, crop: bool) -> Subject:
    from pointcept.datasets.transform import GridSample
    from pointcept.models import build_model
    from pointcept.utils.config import Config

    config = Config.fromfile(f"configs/{MODELS[name]}.py").model
    model = build_model(config)
    indoor = MODELS[name].startswith("scannet")
    shown = scenes(config.backbone.in_channels, crop, scale=0.15 if indoor else 1)
    thin = GridSample(0.02 if indoor else 0.05, mode="train", return_grid_coord=True)

    def batch(size: int) -> dict[str, Any]:
        samples = []
        for scene in shown[:size]:
            rows = {
                "coord": scene.points[:, :3],
                "feat": scene.points,
                "segment": scene.owners() + 1,
            }
            arrays = {key: value.numpy().copy() for key, value in rows.items()}
            samples.append(thin(arrays | {"index_valid_keys": list(rows)}))
        keys = ("coord", "grid_coord", "feat", "segment")
        joined = {key: torch.cat([torch.from_numpy(s[key]) for s in samples]) for key in keys}
        return joined | {"offset": torch.tensor([len(s["coord"]) for s in samples]).cumsum(0)}

    return Subject(model, lambda: [model(batch(1))["seg_logits"]], lambda: model(batch(2))["loss"])

"""Run an unedited mmdetection3d model on a scan, with voxelops in place of spconv and mmcv's ops.

`.ci/install-detectors` installs what this needs. Without a checkpoint the weights are random.
"""

import argparse
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import voxelops.compat
from examples.files import add_columns, read_scan
from voxelops.scans import simulate_scan

# The shipped config, and the columns of its points.
MODELS = {
    "second": ("second/second_hv_secfpn_8xb6-80e_kitti-3d-3class.py", 4),
    "pointpillars": ("pointpillars/pointpillars_hv_secfpn_8xb6-160e_kitti-3d-3class.py", 4),
    "dynamic": ("dynamic_voxelization/pointpillars_dv_secfpn_8xb6-160e_kitti-3d-car.py", 4),
    "centerpoint": ("centerpoint/centerpoint_voxel01_second_secfpn_8xb4-cyclic-20e_nus-3d.py", 5),
}


def build(name: str, **test_options: Any) -> Any:
    """The detector, in evaluation mode. The keywords change its config's `test_cfg`."""
    voxelops.compat.install()  # before anything imports spconv or mmcv's ops
    import mmdet3d
    from mmdet3d.registry import MODELS as REGISTRY
    from mmengine import Config, init_default_scope

    config = Config.fromfile(Path(mmdet3d.__file__).parent / ".mim" / "configs" / MODELS[name][0])
    config.model.test_cfg.get("pts", config.model.test_cfg).update(test_options)
    init_default_scope("mmdet3d")
    return REGISTRY.build(config.model).eval()


def batch(points: Tensor, cars: Tensor | None = None) -> dict[str, Any]:
    """One scan as mmdetection3d's loaders give it; `cars` are [N, 7] boxes to train on."""
    from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
    from mmengine.structures import InstanceData

    sample = Det3DDataSample(metainfo={"box_type_3d": LiDARInstance3DBoxes})
    if cars is not None:
        labels = torch.full((len(cars),), 2)
        sample.gt_instances_3d = InstanceData(
            bboxes_3d=LiDARInstance3DBoxes(cars), labels_3d=labels
        )
    return {"inputs": {"points": [points]}, "data_samples": [sample]}


@torch.no_grad()
def predict(model: Any, points: Tensor) -> Any:
    return model.test_step(batch(points))[0].pred_instances_3d


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.detect", description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help="simulated if left out")
    add_columns(parser)
    parser.add_argument("--model", choices=MODELS, default="second")
    parser.add_argument("--checkpoint", type=Path, help="of the same config")
    parser.add_argument("--device", type=torch.device, default="cpu")
    args = parser.parse_args(argv)
    if importlib.util.find_spec("mmdet3d") is None:
        parser.error("mmdet3d is not installed; run .ci/install-detectors")
    try:
        scan = read_scan(args.scan, args.columns) if args.scan else simulate_scan()[0]
    except (OSError, ValueError) as error:
        parser.error(str(error))
    points = torch.as_tensor(scan).float()
    if points[:, :3].abs().nanmedian() > 10_000:
        parser.error(f"{args.scan} has map coordinates; a detector needs metres from the sensor")
    if args.scan and args.scan.suffix.lower() not in (".bin", ".npy"):
        points = points[:, :4]  # colours would be taken for the time of the sweep
    points = torch.nn.functional.pad(points, (0, MODELS[args.model][1] - points.shape[1]))

    torch.manual_seed(0)
    if args.checkpoint:
        model = build(args.model)
        from mmengine.runner import load_checkpoint

        load_checkpoint(model, str(args.checkpoint), map_location="cpu")
    else:
        model = build(args.model, score_thr=0.0)  # random weights are sure of nothing
    found = predict(model.to(args.device), points)
    print(f"{type(model).__name__} found {len(found)} boxes among {len(points):,} points")
    print("class  score  x, y, bottom, dx, dy, dz, yaw")
    for i in found.scores_3d.argsort(descending=True)[:10]:
        box = " ".join(f"{value:6.2f}" for value in found.bboxes_3d.tensor[i, :7].tolist())
        print(f"{int(found.labels_3d[i]):5}  {found.scores_3d[i]:.3f}  {box}")


if __name__ == "__main__":
    main()

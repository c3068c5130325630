"""Export a model from raw points to results, and compare ONNX Runtime with torch on other scans.

The detectors need `.ci/install-detectors`. Without a checkpoint the weights are random.
"""

import argparse
import importlib.util
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor

import voxelops
from examples import pointnet
from examples.deploy import models
from examples.files import read_scan
from voxelops.scans import simulate_scan

TOLERANCE = 1e-4


def inputs(name: str, paths: Sequence[Path]) -> Iterator[tuple[str, Tensor]]:
    """The example to export with, then the others, and last an empty one."""
    scans = {path.name: read_scan(path).float() for path in paths}
    if name == "pointnet":
        yield "two scenes", pointnet.scenes(2)[0]
        yield from ((title, points[None, :, :3].contiguous()) for title, points in scans.items())
        yield "three scenes of 500 points", pointnet.scenes(3)[0][:, :500].contiguous()
        yield "no scene", torch.empty(0, 500, 3)
        yield "an empty scene", torch.empty(1, 0, 3)
        return
    yield "a simulated scan", torch.from_numpy(simulate_scan(0, steps=512)[0])
    scans = scans or {"another simulated scan": torch.from_numpy(simulate_scan(1, steps=600)[0])}
    for title, points in scans.items():
        yield title, torch.nn.functional.pad(points, (0, 4 - points.shape[1])).contiguous()
    yield "an empty scan", torch.empty(0, 4)


def difference(found: Tensor, expected: Tensor) -> float:
    """The greatest, where values above 1 count by their ratio."""
    if found.shape != expected.shape:
        return math.inf
    errors = ((found - expected) / expected.abs().clamp(min=1)).abs().nan_to_num(math.inf)
    return float(errors.max()) if errors.numel() else 0.0


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.deploy.export", description=__doc__)
    parser.add_argument("model", choices=("second", "pointpillars", "unet", "pointnet"))
    parser.add_argument("out", type=Path, help="the .onnx file")
    parser.add_argument("scans", nargs="*", type=Path, help="to compare on; simulated if left out")
    parser.add_argument("--checkpoint", type=Path, help="of a detector's config")
    parser.add_argument("--freeze", action="store_true", help="export the frozen model")
    args = parser.parse_args(argv)
    detects = args.model in ("second", "pointpillars")
    if detects and importlib.util.find_spec("mmdet3d") is None:
        parser.error("mmdet3d is not installed; run .ci/install-detectors")
    if args.checkpoint and not detects:
        parser.error("--checkpoint is for second and pointpillars")

    torch.manual_seed(0)
    try:
        (_, example), *others = inputs(args.model, args.scans)
        model = models.build(args.model).eval()
        if args.checkpoint:
            from mmengine.runner import load_checkpoint

            load_checkpoint(model.model, str(args.checkpoint), map_location="cpu")
        else:
            models.stand_in_for_training(model, example)
        exported = voxelops.freeze(model) if args.freeze else model
        axes = [range(example.ndim - 1)]
        voxelops.onnx.export(exported, (example,), args.out, dynamic_axes=axes)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"wrote {args.out}, for {voxelops.onnx.library_path()}")

    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(voxelops.onnx.library_path())
    session, worst = onnxruntime.InferenceSession(args.out, options), 0.0
    for title, points in others:
        with torch.no_grad():
            expected = model(points)
        found = session.run(list(expected), {"points": points.numpy()})
        gap = max(map(difference, map(torch.from_numpy, found), expected.values()))
        shapes = ", ".join(f"{name} {list(value.shape)}" for name, value in expected.items())
        print(f"{title}: {shapes} differ from torch by {gap:.1e}")
        worst = max(worst, gap)
    if worst > TOLERANCE:
        parser.exit(1, f"error: the results differ by more than {TOLERANCE}\n")


if __name__ == "__main__":
    main()

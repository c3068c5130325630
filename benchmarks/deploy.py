"""The frozen SECOND backbone under ONNX Runtime, beside the same model in torch.

`python -m benchmarks.deploy` follows its memory instead, on Linux.
"""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor

import voxelops
from benchmarks.backbone import SHAPE, second_backbone
from benchmarks.harness import Case, sgemm_floor
from benchmarks.memory import mebibytes
from benchmarks.workloads import WORKLOADS


class Backbone(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = second_backbone(voxelops.nn)

    def forward(self, means: Tensor, sites: Tensor) -> tuple[Tensor, Tensor]:
        y = self.layers(voxelops.SparseTensor(means, sites, SHAPE, 1))
        return y.features, y.coords


def _exported(model: torch.nn.Module, args: tuple[Tensor, ...]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        voxelops.onnx.export(model, args, path := Path(folder, "backbone.onnx"))
        return path.read_bytes()


def _session(model: bytes, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(voxelops.onnx.library_path())
    options.intra_op_num_threads = threads
    # Or its idle threads would spin on into torch's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options)


def cases(device: torch.device) -> Iterator[Case]:
    if device.type != "cpu":
        return
    voxels, frozen = WORKLOADS["kitti"].voxels(), voxelops.freeze(Backbone())
    args = voxels.features, voxels.coords
    model, feeds = _exported(frozen, args), {"means": args[0].numpy(), "sites": args[1].numpy()}

    @torch.inference_mode()
    def in_torch() -> object:
        return frozen(*args)

    for threads in (1, 2):
        session = _session(model, threads)
        found = tuple(map(torch.from_numpy, session.run(None, feeds)))
        torch.testing.assert_close(found, in_torch(), rtol=0, atol=0)
        yield Case(
            "SECOND backbone, frozen, under ONNX Runtime",
            partial(session.run, None, feeds),
            "frozen, in torch",
            in_torch,
            sgemm_floor(5.95e9, args[0]),
            target=1 / 1.1,
            threads=threads,
            peer_threads=threads,
        )


def main() -> None:
    """Resident memory over 1,000 scans, each a random part of one, turned by a random angle."""
    torch.manual_seed(0)
    work, voxels = WORKLOADS["kitti"], WORKLOADS["kitti"].voxels()
    session = _session(_exported(voxelops.freeze(Backbone()), (voxels.features, voxels.coords)), 1)
    for count in range(1, 1001):
        points = work.points[torch.rand(len(work.points)) < torch.rand(())]
        points[:, :2] @= torch.matrix_exp(torch.tensor([[0, 1], [-1, 0]]) * 0.2 * torch.randn(()))
        voxels = voxelops.voxelize(points, work.grid, work.max_points, reduce="mean")
        session.run(None, {"means": voxels.features.numpy(), "sites": voxels.coords.numpy()})
        if count in (1, 10, 100, 250, 500, 750, 1000):
            print(f"after {count:,} scans: {mebibytes('VmRSS'):,.1f} MiB", flush=True)


if __name__ == "__main__":
    main()

"""The frozen SECOND backbone under ONNX Runtime, beside the same model in torch."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import onnxruntime
import torch
from torch import Tensor

import voxelops
from benchmarks.backbone import SHAPE, second_backbone
from benchmarks.harness import Case, sgemm_floor
from benchmarks.workloads import WORKLOADS


class Backbone(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = second_backbone(voxelops.nn)

    def forward(self, means: Tensor, sites: Tensor) -> tuple[Tensor, Tensor]:
        y = self.layers(voxelops.SparseTensor(means, sites, SHAPE, 1))
        return y.features, y.coords


def cases(device: torch.device) -> Iterator[Case]:
    if device.type != "cpu":
        return
    voxels, frozen = WORKLOADS["kitti"].voxels(), voxelops.freeze(Backbone())
    args = voxels.features, voxels.coords
    feeds = {"means": args[0].numpy(), "sites": args[1].numpy()}

    @torch.inference_mode()
    def in_torch() -> object:
        return frozen(*args)

    with tempfile.TemporaryDirectory() as folder:
        voxelops.onnx.export(frozen, args, path := Path(folder, "backbone.onnx"))
        model = path.read_bytes()

    for threads in (1, 2):
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(voxelops.onnx.library_path())
        options.intra_op_num_threads, options.enable_mem_pattern = threads, False
        # Or its idle threads would spin on into torch's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(model, options)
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

"""`python -m benchmarks.memory`: the peak memory of a training step, on Linux."""

import ctypes
import re
from functools import partial
from pathlib import Path

import torch

import voxelops
from benchmarks.backbone import second_backbone
from benchmarks.conv import peer_layers, run_backbone
from benchmarks.unet import networks
from benchmarks.workloads import WORKLOADS

M_MMAP_THRESHOLD = -3


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    # Resident memory also counts what spconv allocates outside torch. With this setting glibc
    # returns every large block when it is freed, so one pass cannot reuse another's pages.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 16)
    torch.set_num_threads(1)
    work, peer = WORKLOADS["kitti"], peer_layers(torch.device("cpu"))
    voxels = voxelops.voxelize(work.points, work.grid, work.max_points, reduce="mean")
    unets = networks(torch.device("cpu"))
    steps = {
        "backbone, voxelops": partial(
            run_backbone, second_backbone(voxelops.nn), voxelops.SparseTensor, voxels, 1
        ),
        "backbone, spconv": partial(
            run_backbone, second_backbone(peer, keys=True), peer.SparseConvTensor, voxels, 1
        ),
    } | {f"MinkUNet-18, {name}": network.run for name, network in unets.items()}
    for name, step in steps.items():
        step(True)
        voxelops.empty_cache()
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = mebibytes("VmRSS")
        step(True)
        print(f"{name}: {mebibytes('VmHWM') - before:,.0f} MiB", flush=True)


if __name__ == "__main__":
    main()

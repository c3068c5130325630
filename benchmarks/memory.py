"""`python -m benchmarks.memory`: the peak memory of a backbone's training step, on Linux."""

import ctypes
import re
from pathlib import Path

import torch

import voxelops
from benchmarks.backbone import second_backbone
from benchmarks.conv import peer_layers, run_backbone
from benchmarks.workloads import WORKLOADS

M_MMAP_THRESHOLD = -3


def _mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    # Resident memory also counts what spconv allocates outside torch. With this setting glibc
    # returns every large block when it is freed, so one pass cannot reuse another's pages.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 16)
    torch.set_num_threads(1)
    work, peer = WORKLOADS["kitti"], peer_layers(torch.device("cpu"))
    voxels = voxelops.voxelize(work.points, work.grid, work.max_points, reduce="mean")
    for name, model, tensor in [
        ("voxelops", second_backbone(voxelops.nn), voxelops.SparseTensor),
        ("spconv", second_backbone(peer, keys=True), peer.SparseConvTensor),
    ]:
        run_backbone(model, tensor, voxels, 1, train=True)
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _mebibytes("VmRSS")
        run_backbone(model, tensor, voxels, 1, train=True)
        print(f"{name}: {_mebibytes('VmHWM') - before:.0f} MiB")


if __name__ == "__main__":
    main()

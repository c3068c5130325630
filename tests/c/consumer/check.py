"""`python -m tests.c.consumer.check FOLDER [EMULATOR ...]`: the programs built there give the bits
of this machine's Python package."""

import subprocess
import sys
from pathlib import Path

import torch

import voxelops
from tests.support.scans import WORKLOADS


def check(folder, emulator=()):
    def output(name, *arguments):
        (program,) = (path for path in (folder / name, folder / f"{name}.exe") if path.exists())
        return subprocess.check_output([*emulator, program, *arguments], text=True)

    assert output("plain").splitlines() == [
        voxelops.__version__,
        "2 5 7",
        "keys must have shape [n], got [3, 0]",
    ]

    kitti, layer = WORKLOADS["kitti"], voxelops.nn.SubMConv3d(4, 24, 3, bias=False)
    voxels, shape = kitti.voxels(), kitti.grid.shape
    same = voxelops.kernel_map(voxels.coords, shape, 3, 1, 1, kind="submanifold")
    down = voxelops.kernel_map(voxels.coords, shape, 3, 2, 1, kind="regular")
    convolved = layer(voxelops.SparseTensor(voxels.features, voxels.coords, shape, 1)).features
    results = [voxels.features, voxels.coords, voxels.counts, same.neighbors.T, down.neighbors.T]
    results += [down.out_coords, convolved.detach()]
    assert len(voxels.coords) > 5000

    kitti.points.numpy().tofile(points := folder / "points.bin")
    layer.weight.detach().numpy().tofile(weight := folder / "weight.bin")
    output("scan", points, weight, out := folder / "out.bin")
    written = torch.frombuffer(bytearray(out.read_bytes()), dtype=torch.int32)
    assert torch.equal(written, torch.cat([r.flatten().view(torch.int32) for r in results]))
    points.write_bytes(b"")
    output("scan", points, weight, out)
    assert out.read_bytes() == b""


if __name__ == "__main__":
    torch.manual_seed(0)
    check(Path(sys.argv[1]), sys.argv[2:])

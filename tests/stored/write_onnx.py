"""`python -m tests.stored.write_onnx v3`: store a file of today's operators, with signatures."""

import argparse
import json

import numpy as np
import torch

import voxelops
from codegen import FAMILIES
from codegen.bindings import onnx
from tests.stored.releases import HERE
from voxelops import nn
from voxelops.compat import mmcv

GRID = voxelops.VoxelGrid((1, 1, 1), (0, 0, 0, 12, 12, 6))


def signatures():
    return {op.name: onnx.signature(op) for family in FAMILIES for op in onnx.operators(family)}


def cloud(count):
    return torch.rand(count, 4) * torch.tensor([13, 13, 6, 1])


def sparse(points):
    voxels = voxelops.voxelize(points, GRID, 5, reduce="mean")
    return voxelops.SparseTensor(voxels.features, voxels.coords, GRID.shape, 1)


def block(width):
    return nn.SparseSequential(nn.SubMConv3d(width, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.ReLU())


class Sampler(torch.nn.Module):
    """Plain, frozen and quantized layers, and an op of most other families."""

    def __init__(self):
        super().__init__()
        self.frozen = voxelops.freeze(block(4))
        self.int8 = voxelops.quantize(
            nn.SparseSequential(nn.SubMConv3d(4, 8, 1), block(8)), [sparse(cloud(200))]
        )
        self.plain = nn.SparseSequential(
            nn.SparseConv3d(4, 4, 2, 2), nn.SparseMaxPool3d(3, 1, 1), nn.SparseAvgPool3d(3, 3)
        )

    def forward(self, points):
        torch._assert_async((points[:, 3] >= 0).all(), "intensities must not be negative")
        x, xyz = sparse(points), points[:, :3]
        boxes = torch.cat([xyz[:, :2], xyz[:, :2] * 0 + 3, points[:, 3:]], 1)
        centres = voxelops.gather(xyz, voxelops.farthest_points(xyz, 8))
        cells, inverse, _ = voxelops.unique_coords(voxelops.voxel_coords(points, GRID))
        unbounded = self.frozen(voxelops.SparseTensor.from_points(points - 3, 1.0)[0])
        region = torch.tensor([[6.0, 6, 3, 9, 8, 5, 0.4]])
        return {
            "unbounded": unbounded.features,
            "regions": voxelops.roi_aware_pool(xyz, points, region, 2),
            "picked": mmcv.gather_points(points.T[None], inverse.clamp(min=0)[None]),
            "dense": self.plain(self.frozen(x)).dense(),
            "int8": self.int8(x).features,
            "kept": voxelops.nms_rotated(boxes, points[:, 3], 0.3),
            "nearest": voxelops.knn(xyz, centres, 3)[1],
            "in_ball": voxelops.ball_query(xyz, centres, 2.0, 4),
            "highest": voxelops.scatter(points, inverse, len(cells), "max"),
        }


def main():
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("name", help="the release's")
    folder = HERE / f"onnx{onnx.VERSION}-{parser.parse_args().name}"
    folder.mkdir()  # what has been released never changes
    torch.manual_seed(0)
    model, points = Sampler().eval(), cloud(150)
    voxelops.onnx.export(model, (cloud(60),), folder / "model.onnx")
    with torch.no_grad():
        np.savez_compressed(folder / "results.npz", points=points, **model(points))
    lines = (f" {json.dumps(name)}: {json.dumps(parts)}" for name, parts in signatures().items())
    (folder / "operators.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

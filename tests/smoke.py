"""The main job against dense torch, with nothing but an installed voxelops: for checking wheels."""

import ctypes

import torch

import voxelops

torch.manual_seed(0)
grid = voxelops.VoxelGrid((0.5, 0.5, 0.5), (0, 0, 0, 20, 20, 10))
voxels = voxelops.voxelize(torch.rand(40_000, 4) * 20, grid, 5, reduce="mean")
x = voxelops.SparseTensor(voxels.features.requires_grad_(), voxels.coords, grid.shape, 1)
for layer in (voxelops.nn.SubMConv3d(4, 24, 3, 1, 1), voxelops.nn.SparseConv3d(4, 24, 3, 2, 1)):
    y = layer(x)
    dense = torch.conv3d(x.dense(), layer.weight, layer.bias, layer.stride, 1)
    expected = dense.movedim(1, -1)[tuple(y.coords.long().T)]
    torch.testing.assert_close(y.features, expected, rtol=1e-4, atol=1e-4)
    leaves = x.features, layer.weight
    grads = [torch.autograd.grad(out.square().mean(), leaves) for out in (y.features, expected)]
    torch.testing.assert_close(*grads, rtol=1e-3, atol=1e-4)
assert ctypes.CDLL(voxelops.onnx.library_path()).RegisterCustomOps
print("ok", f"torch {torch.__version__}", voxelops.build_info())

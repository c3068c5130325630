"""The point and pooling ops in one compiled or exported graph."""

import pytest
import torch

import voxelops as vx

pytestmark = pytest.mark.integration


class Everything(torch.nn.Module):
    def forward(self, points, features, boxes):
        centres = vx.group_points(points, vx.farthest_points(points, 5))
        groups = vx.group_points(features, vx.ball_query(points, centres, 0.5, 4)).amax(2)
        spread = vx.interpolate(groups, centres, points + 0.01)
        rows, flat = spread.flatten(0, 1), points.flatten(0, 1)
        coords = (flat * 2).int()
        offsets = torch.arange(3) * points.shape[1]
        return (
            vx.chamfer_distance(points, centres + 0.1)[0],
            vx.farthest_points(flat, [2, 3], offsets=offsets),
            vx.roi_aware_pool(points, spread, boxes, 2),
            vx.roi_aware_pool(points, spread, boxes, 2, "mean", capacity=300),
            vx.roi_point_pool(points, boxes, 3),
            vx.bev_pool(rows, coords, (2, 2), 2),
            vx.segment_reduce(vx.scatter_softmax(rows, coords[:, 0], 2), offsets, "max"),
            vx.scatter(rows, vx.serialize(coords, "hilbert", 1), 8, "min", return_index=True)[1],
        )


def inputs(n):
    return torch.rand(2, n, 3), torch.rand(2, n, 6, requires_grad=True), torch.rand(2, 4, 7) + 0.2


def test_compiled_with_gradients():
    torch.compiler.reset()
    compiled = torch.compile(Everything(), fullgraph=True, backend="aot_eager", dynamic=True)
    for arguments in (inputs(30), inputs(19)):
        results = []
        for outputs in (compiled(*arguments), Everything()(*arguments)):
            total = sum(out.square().sum() for out in outputs)
            results.append([*outputs, *torch.autograd.grad(total, arguments[1])])
        torch.testing.assert_close(*results)


def test_exported_for_other_sizes():
    n = torch.export.Dim.AUTO
    program = torch.export.export(Everything(), inputs(30), dynamic_shapes=[{1: n}, {1: n}, None])
    other = inputs(19)
    torch.testing.assert_close(program.module()(*other), Everything()(*other))

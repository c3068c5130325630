"""Point networks on the drop-ins export once, for any number of points."""

import pytest
import torch
from torch.export import Dim

from tests.support.internals import drop_in
from voxelops.compat import mmcv, pointops, pytorch3d, torch_cluster, torch_scatter
from voxelops.compat.pointnet2_ops import pointnet2_utils
from voxelops.compat.spconv import pytorch as spconv

pcdet = drop_in("pcdet.ops.pointnet2.pointnet2_batch.pointnet2_utils")


def batched(ops, ball):
    def level(points):
        xyz = points[None]
        rows = ops.furthest_point_sample(xyz, xyz.shape[1] // 4)
        centres = ops.grouping_operation(xyz.mT, rows[..., None])[..., 0].mT
        pooled = ops.grouping_operation(xyz.mT, ball(0.9, 4, xyz, centres)).amax(3)
        distances, near = ops.three_nn(xyz, centres)
        return rows, ops.three_interpolate(pooled, near, 1 / (distances + 1))

    return level


def on_pytorch3d(points):
    centres, rows = pytorch3d.sample_farthest_points(points[None], K=points.shape[0] // 4)
    pooled = pytorch3d.ball_query(centres, points[None], K=4, radius=0.9).knn.amax(2)
    return rows, pytorch3d.knn_gather(pooled, pytorch3d.knn_points(points[None], centres, K=3).idx)


def two_clouds(points):
    return (torch.arange(points.shape[0]) >= 9).long()


def on_pointops(points):
    ends = (
        torch_scatter.scatter_sum(torch.ones_like(points[:, 0]), two_clouds(points), dim_size=2)
        .cumsum(0)
        .int()
    )
    rows = pointops.farthest_point_sampling(points, ends, ends // 4)
    groups, _ = pointops.knn_query_and_group(
        points, points, ends, points[rows], ends // 4, nsample=4, with_xyz=True
    )
    return rows, pointops.interpolation(points[rows], points, groups.amax(1), ends // 4, ends)


def on_torch_cluster(points):
    batch = two_clouds(points)
    rows = torch_cluster.fps(points, batch, 0.25, random_start=False)
    centre, member = torch_cluster.radius(points, points[rows], 0.9, batch, batch[rows], 4)
    pooled, _ = torch_scatter.scatter_max(points[member], centre, 0, dim_size=rows.shape[0])
    target, source = torch_cluster.knn(points[rows], points, 3, batch[rows], batch)
    return torch_cluster.knn_graph(points, 2), torch_scatter.scatter_mean(pooled[source], target, 0)


def pillars(points):
    cells, inverse = torch.unique(
        torch_cluster.grid_cluster(points, torch.ones(3)), return_inverse=True
    )
    peaks, winners = torch_scatter.scatter_max(points, inverse, dim=0)
    sizes = torch_scatter.scatter_sum(torch.ones_like(inverse), inverse, dim_size=cells.shape[0])
    indptr = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    means = torch_scatter.segment_csr(points[inverse.argsort(stable=True)], indptr, reduce="mean")
    return peaks, winners, means, torch_scatter.scatter_softmax(points, inverse, 0)


NETWORKS = {
    "mmcv": batched(mmcv, lambda *args: mmcv.ball_query(0, *args)),
    "pcdet": batched(pcdet, pcdet.ball_query),
    "pointnet2_ops": batched(pointnet2_utils, pointnet2_utils.ball_query),
    "pointops": on_pointops,
    "pytorch3d": on_pytorch3d,
    "torch_cluster": on_torch_cluster,
    "torch_scatter": pillars,
}


@pytest.mark.parametrize("peer", NETWORKS)
def test_any_number_of_points(peer):
    class Network(torch.nn.Module):
        def forward(self, points):
            return NETWORKS[peer](points)

    # On a lattice, ties show whether the peers' order for this many points was kept.
    example, *clouds = (torch.randint(8, (size, 3)) / 2 for size in (40, 17, 100, 1500))
    program = torch.export.export(
        Network(), (example,), dynamic_shapes=[{0: Dim.DYNAMIC}], strict=False
    )
    for cloud in clouds:
        torch.testing.assert_close(program.module()(cloud), Network()(cloud), rtol=0, atol=0)


def test_a_spatial_shape_that_follows_the_points():
    """As in the stems of Pointcept's models."""

    class Stem(spconv.SparseSequential):
        def forward(self, coords):
            shape = (coords[:, 1:].amax(0) + 96).tolist()
            x = spconv.SparseConvTensor(coords.float(), coords, shape, 1)
            return super().forward(x).features

    example, far = (torch.ones(1, 2, 3, n).nonzero().int() for n in (4, 200))
    stem = Stem(spconv.SubMConv3d(4, 2, 3))
    program = torch.export.export(stem, (example,), dynamic_shapes=[{0: Dim.DYNAMIC}], strict=False)
    torch.testing.assert_close(program.module()(far), stem(far), rtol=0, atol=0)

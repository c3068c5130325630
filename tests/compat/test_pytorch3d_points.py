"""pytorch3d's neighbours and sampling: lengths, padding and squared distances."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.support import point_references as brute
from tests.support.internals import pytorch3d_extension
from voxelops.compat import pytorch3d

LENGTHS = torch.tensor([6, 4]), torch.tensor([20, 3])


def padded_pair():
    return [torch.rand(2, n, 3, requires_grad=True) for n in (6, 20)]


def check(result, p1, p2, idx, norm):
    """`idx` has -1 where nothing was found."""
    steps = p2[torch.arange(2)[:, None, None], idx] - p1[:, :, None]
    dists = steps.abs().pow(norm).sum(3) * (idx >= 0)
    assert_close(*([x, *torch.autograd.grad(x.sum(), (p1, p2))] for x in (result.dists, dists)))


def found(p1, p2, choose, norm=2):
    idx = torch.full((2, 6, 5), -1)
    for at, (m, n) in enumerate(zip(*LENGTHS, strict=True)):
        scores = brute.distances(p2[at, :n].detach().numpy(), p1[at, :m].detach().numpy(), norm)
        idx[at, :m] = torch.tensor(choose(scores))
    return idx


@pytest.mark.parametrize("norm", [1, 2])
def test_knn_points(norm):
    p1, p2 = padded_pair()
    result = pytorch3d.knn_points(p1, p2, *LENGTHS, norm, 5, return_nn=True)
    idx = found(p1, p2, lambda scores: brute.best(scores, 5)[1], norm)
    assert torch.equal(result.idx, idx.clamp(min=0))
    check(result, p1, p2, idx, norm)
    near = p2[torch.arange(2)[:, None, None], result.idx]
    near[1, :, 3:] = 0
    assert torch.equal(result.knn, near)
    assert not pytorch3d.knn_gather(p2[:, :2], result.idx.clamp(max=1))[:, :, 2:].any()


def test_ball_query():
    p1, p2 = padded_pair()
    result = pytorch3d.ball_query(p1, p2, *LENGTHS, K=5, radius=0.5)
    idx = found(p1, p2, lambda scores: brute.first(scores < 0.25, 5))
    assert torch.equal(result.idx, idx)
    check(result, p1, p2, idx, 2)
    assert torch.equal(result.knn, p2[torch.arange(2)[:, None, None], idx] * (idx >= 0)[..., None])


@pytest.mark.parametrize("random", [False, True])
@pytest.mark.parametrize("counts", [5, [2, 5], torch.tensor([5, 1])])
def test_sample_farthest_points(random, counts):
    points = torch.rand(2, 20, 3)
    samples, idx = pytorch3d.sample_farthest_points(points, LENGTHS[1], counts, random)
    assert idx[:, 0].any() == random
    for at, count in enumerate(np.broadcast_to(counts, 2)):
        cloud = points[at, : LENGTHS[1][at]].numpy()
        want = brute.farthest(brute.distances(cloud, cloud), count, start=int(idx[at, 0]))[0]
        assert idx[at].tolist() == [*want, *[-1] * (5 - count)]
        assert torch.equal(samples[at], points[at, idx[at]] * (idx[at] >= 0)[:, None])


@pytest.mark.parametrize("norm", [1, 2])
def test_the_extension_finds_neighbours_and_their_gradients(norm):
    (p1, p2), grad = padded_pair(), torch.randn(2, 6, 5)
    expected = found(p1, p2, lambda scores: brute.best(scores, 5)[1], norm)
    steps = p2[torch.arange(2)[:, None, None], expected] - p1[:, :, None]
    dists = steps.abs().pow(norm).sum(3) * (expected >= 0)
    result = pytorch3d_extension.knn_points_idx(p1, p2, *LENGTHS, norm, 5, -1)
    assert_close(result, (expected.clamp(min=0), dists))
    slopes = pytorch3d_extension.knn_points_backward(p1, p2, *LENGTHS, result[0], norm, grad)
    assert_close(slopes, torch.autograd.grad(dists, (p1, p2), grad))
    with pytest.raises(NotImplementedError, match="does not have rasterize_meshes"):
        pytorch3d_extension.rasterize_meshes(p1)


@pytest.mark.parametrize("splat", [False, True])
def test_the_extension_splats(splat):
    points, features = torch.tensor([[[0.6, -1, -1]]]), torch.tensor([[[3.0]]])
    settings = torch.tensor([[1, 1, 2]]), torch.ones(1, 1), 0.5, True, splat
    densities, volumes = torch.ones(2, 1, 1, 1, 1, 2)
    pytorch3d_extension.points_to_volumes_forward(points, features, densities, volumes, *settings)
    shares = torch.tensor([0.1, 0.4] if splat else [0, 0.5])
    assert_close([densities.flatten(), volumes.flatten()], [1 + shares, 1 + 3 * shares])
    grads = torch.tensor([[1.0, 5], [2, 4]]).view(2, 1, 1, 1, 1, 2)
    totals = torch.zeros_like(points), torch.zeros_like(features)
    pytorch3d_extension.points_to_volumes_backward(points, features, *settings, *grads, *totals)
    assert_close(totals[0][0, 0, 0].item(), splat * (4 + 3 * 2) / 4)
    assert_close(totals[1].flatten()[0], shares @ torch.tensor([2.0, 4]))

"""pytorch3d's neighbours and sampling: lengths, padding and squared distances."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from tests.support import point_references as brute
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

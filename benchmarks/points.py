"""Sampling, neighbours and pooling, beside the fastest CPU libraries or plain torch.

Every row includes building the index. fpsample, pykdtree and SciPy are CPU libraries, so on a GPU
only the pooling has a peer.
"""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import voxelops
from benchmarks.harness import Call, Case, copy_floor
from benchmarks.tables import on_device
from benchmarks.workloads import WORKLOADS


def fastest(calls: Mapping[str, Call]) -> tuple[str, Call]:
    """By the best of three runs."""

    def seconds(call: Call) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(calls.items(), key=lambda item: min(seconds(item[1]) for _ in range(3)))


def sampling_case(name: str, points: Tensor, count: int) -> Case:
    import fpsample

    cloud, host = points.cpu().numpy(), points.cpu()
    calls: dict[str, Call] = {
        f"fpsample kdline {height}": partial(
            fpsample.bucket_fps_kdline_sampling, cloud, count, height, start_idx=0
        )
        for height in range(5, 12)
    }
    calls["fpsample kdtree"] = partial(fpsample.bucket_fps_kdtree_sampling, cloud, count, 0)
    peer_name, peer = fastest(calls)
    # Its start counts in its own order of points, and one tie parts two runs for good.
    theirs = torch.from_numpy(np.asarray(peer(), np.int64))
    first = voxelops.farthest_points(host, 64, start=int(theirs[0]))
    torch.testing.assert_close(host[first], host[theirs[:64]], rtol=0, atol=0)
    ours = partial(voxelops.farthest_points, points, count)
    return Case(f"farthest_points, {name}", ours, peer_name, peer, copy_floor(points, ours()), 1.5)


def tree_search(points: Tensor, queries: Tensor, k: int, bound: float | None) -> tuple[str, Call]:
    from pykdtree.kdtree import KDTree
    from scipy.spatial import cKDTree

    cloud, asked = points.cpu().numpy(), queries.cpu().numpy()

    def search(tree: Any, **options: Any) -> Any:
        limit = {} if bound is None else {"distance_upper_bound": bound}
        return tree(cloud, **options).query(asked, k, **limit)

    unbalanced = {"balanced_tree": False, "compact_nodes": False}
    return fastest(
        {"pykdtree": partial(search, KDTree), "cKDTree": partial(search, cKDTree, **unbalanced)}
    )


def search_cases(name: str, points: Tensor) -> Iterator[Case]:
    ours = partial(voxelops.knn, points, points, 16)
    peer_name, peer = tree_search(points, points, 16, None)
    theirs: Any = peer()
    np.testing.assert_allclose(ours()[0].cpu(), theirs[0], atol=1e-5)
    yield Case(f"knn, {name}", ours, peer_name, peer, copy_floor(points, *ours()), 2.0)

    queries = points[voxelops.farthest_points(points, 4096)]
    ball = partial(voxelops.ball_query, points, queries, 0.8, 32, order="nearest")
    peer_name, peer = tree_search(points, queries, 32, 0.8)
    theirs = peer()
    assert ((ball() < 0).cpu().numpy() != np.isinf(theirs[0])).mean() < 1e-4
    yield Case(f"ball_query, {name}", ball, peer_name, peer, copy_floor(points, ball()), 2.0)


def bev_case(device: torch.device) -> Case:
    """Rays from the middle of a 128 × 128 grid, as cameras cast them."""
    rays, steps, side = 10_000, 50, 128
    angles = torch.rand(rays, 1, device=device) * 2 * torch.pi
    ranges = torch.linspace(1, side / 2 - 1, steps, device=device)
    y, x = ((side / 2 + ranges * wave(angles)).int() for wave in (torch.sin, torch.cos))
    coords, cells = torch.stack([torch.zeros_like(x), y, x], 2), (y * side + x).flatten().long()
    features = torch.randn(rays, 80, device=device)
    depth = torch.randn(rays, steps, device=device).softmax(1)

    def peer() -> Tensor:
        terms = (depth[:, :, None] * features[:, None]).flatten(0, 1)
        return features.new_zeros(side * side, 80).index_add_(0, cells, terms)

    ours = partial(voxelops.bev_pool, features, coords, (side, side), 1, depth=depth)
    torch.testing.assert_close(ours().flatten(2)[0].T, peer(), rtol=1e-4, atol=1e-4)
    return Case("bev_pool", ours, "torch", peer, copy_floor(features, coords, depth, ours()), 3.0)


def cases(device: torch.device) -> Iterator[Case]:
    for name, count in (("kitti", 4096), ("street", 16_384)):
        points = WORKLOADS[name].points[:, :3].contiguous().to(device)
        yield sampling_case(name, points, count)
        yield from search_cases(name, points)
    yield from on_device(bev_case(device), device)

"""Sampling, neighbours and pooling, beside the fastest CPU libraries or plain torch.

A row includes building the tree unless it names `PointIndex`, and then no peer's time does. The
samplers and the trees that are compared are CPU libraries, also when ours runs on a GPU.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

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
    import torch_quickfps

    cloud, host = points.cpu().numpy(), points.cpu()
    bucketed, quick = fpsample.bucket_fps_kdline_sampling, torch_quickfps.sample_idx
    libraries: list[dict[str, Call]] = [
        {f"fpsample kdline {h}": partial(bucketed, cloud, count, h, 0) for h in range(5, 12)},
        {"fpsample kdtree": partial(fpsample.bucket_fps_kdtree_sampling, cloud, count, 0)},
        {f"torch-quickfps {h}": partial(quick, host[None], count, h, 0) for h in range(4, 10)},
    ]
    best = dict(map(fastest, libraries))
    for sample in best.values():
        # A start may count in its own order of points, and one tie parts two runs for good.
        theirs = torch.from_numpy(np.asarray(sample()).astype(np.int64)).flatten()
        first = voxelops.farthest_points(host, 64, start=int(theirs[0]))
        torch.testing.assert_close(host[first], host[theirs[:64]], rtol=0, atol=0)
    ours = partial(voxelops.farthest_points, points, count)
    return Case(f"farthest_points, {name}", ours, *fastest(best), copy_floor(points, ours()), 1.5)


class Tree(NamedTuple):
    """A peer's tree. `search(tree, queries, k, radius)` gives its distances and its indices."""

    build: Callable[[Any], Any]
    search: Callable[[Any, Any, int, float | None], Any]
    power: int = 1
    """Of the distances."""

    def build_and_search(self, points: Any, queries: Any, k: int, radius: float | None) -> Any:
        return self.search(self.build(points), queries, k, radius)


def trees() -> dict[str, Tree]:
    import flannrust
    from pykdtree.kdtree import KDTree
    from scipy.spatial import cKDTree

    def bounded(tree: Any, queries: Any, k: int, radius: float | None) -> Any:
        return tree.query(queries, k, **{"distance_upper_bound": radius} if radius else {})

    return {
        "pykdtree": Tree(KDTree, bounded),
        "cKDTree": Tree(partial(cKDTree, balanced_tree=False, compact_nodes=False), bounded),
        "flannrust": Tree(flannrust.KDTree, lambda t, q, k, r: t.query(q, k, r and r * r), 2),
    }


def search_case(
    name: str, points: Tensor, queries: Tensor, k: int, radius: float | None, built: bool = False
) -> Case:
    """The k nearest points, within the radius if there is one."""
    index = voxelops.PointIndex(points)
    knn = index.knn if built else partial(voxelops.knn, points)
    ball = index.ball_query if built else partial(voxelops.ball_query, points)
    ours: Call = partial(knn, queries, k)
    distances, rows = knn(queries, k)
    if radius is not None:
        ours = partial(ball, queries, radius, k, order="nearest")
        within = ball(queries, radius, k, order="nearest")
        assert (within != torch.where(distances < radius, rows, -1)).float().mean() < 1e-4
        rows = within

    cloud, asked, found = points.cpu().numpy(), queries.cpu().numpy(), (rows >= 0).cpu().numpy()
    calls: dict[str, Call] = {}
    for peer, tree in trees().items():
        kept, arguments = tree.build(cloud), (asked, k, radius)
        search: Call = partial(tree.search, kept, *arguments)
        calls[peer] = search if built else partial(tree.build_and_search, cloud, *arguments)
        theirs = tree.search(kept, *arguments)[0].reshape(found.shape) ** (1 / tree.power)
        assert (found != np.isfinite(theirs)).mean() < 1e-4  # by a rounding at the radius
        both = found & np.isfinite(theirs)
        np.testing.assert_allclose(distances.cpu().numpy()[both], theirs[both], atol=1e-5)
    floor = copy_floor(queries if built else points, rows)
    return Case(name, ours, *fastest(calls), floor, 2.0 if len(queries) > 1 else None)


def search_cases(name: str, points: Tensor) -> Iterator[Case]:
    yield search_case(f"knn, {name}", points, points, 16, None)
    centres = points[voxelops.farthest_points(points, 4096)]
    yield search_case(f"ball_query, {name}", points, centres, 32, 0.8)
    for count in (1, 1000, 100_000):
        # As another scan of the same place would lie, in no order.
        queries = points[torch.randint(len(points), (count,))]
        queries += 0.05 * torch.randn_like(queries)
        title = f"{name}, {count:,} at a time"
        yield search_case(f"PointIndex.knn, 8 nearest, {title}", points, queries, 8, None, True)
        if count == 1000:
            yield search_case(f"PointIndex.knn, 1 nearest, {title}", points, queries, 1, None, True)
            yield search_case(f"PointIndex.ball_query, {title}", points, queries, 32, 0.8, True)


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

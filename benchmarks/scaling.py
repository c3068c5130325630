"""`python -m benchmarks.scaling`: how time and memory grow with ten times the points."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

import voxelops as vx
from benchmarks.harness import Call

SMALL = 200_000
GRID = vx.VoxelGrid((1, 1, 1), (0, 0, 0, 2**20, 2**20, 2**22))


def _lattice(n: int) -> Tensor:
    return 64 * torch.stack(torch.unravel_index(torch.arange(n), (2**20, 128, 128)), 1)


# Cells as [N, 3] (z, y, x), distinct except in the crowded pattern.
PATTERNS: dict[str, Callable[[int], Tensor]] = {
    "random": lambda n: torch.stack(
        torch.unravel_index(torch.randperm(8 * n)[:n], (2**20, 128, 128)), 1
    ),
    "one voxel": lambda n: torch.ones(n, 3, dtype=torch.int64),
    "lattice": _lattice,
    "high bits": lambda n: torch.nn.functional.pad(torch.randperm(n)[:, None], (0, 2)),
}


def _hash(keys: Tensor) -> object:
    table = vx.HashTable(torch.int64, torch.int64)
    table.insert(keys, keys)
    return table.query(keys)


def _calls(cells: Tensor) -> dict[str, Call]:
    n, points = len(cells), cells.flip(1) + 0.5
    coords, features = torch.nn.functional.pad(cells, (1, 0)).int(), torch.rand(n, 8)
    keys = cells[:, 0] << 40 | cells[:, 1] << 20 | cells[:, 2]
    index, shape = keys.unique(return_inverse=True)[1], (2**21, 2**14, 2**14)
    subm = partial(vx.kernel_map, coords, shape, 3, kind="submanifold", check=False)
    mapped, unit = subm(), (points / points.amax(0))[None]
    return {
        "voxelize": partial(vx.voxelize, points, GRID, 5),
        "submanifold map": subm,
        "stride-2 map": partial(vx.kernel_map, coords, shape, 2, 2, check=False),
        "sparse_conv": partial(vx.sparse_conv, features, torch.rand(8, 8, 3, 3, 3), mapped),
        "sparse_max_pool": partial(vx.sparse_max_pool, features, mapped),
        "HashTable": partial(_hash, keys),
        "sort_by_key": partial(vx.sort_by_key, keys),
        "scatter": partial(vx.scatter, features, index, n),
        "gather": partial(vx.gather, features, index),
        "dynamic_scatter": partial(vx.dynamic_scatter, features, coords),
        "points_to_volumes": partial(vx.points_to_volumes, unit, features[None], (32, 32, 32)),
        "farthest_points": partial(vx.farthest_points, points, n // 16),
        "knn": partial(vx.knn, points, points, 8),
        "ball_query": partial(vx.ball_query, points, points[::8], 3, 8),
        "torch.index_select, for comparison": partial(features.index_select, 0, index),
    }


def _cost(call: Call) -> tuple[float, int]:
    """The median time, and the bytes that the call asks of torch."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    times = []
    for _ in range(5):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    memory = sum(max(0, event.self_cpu_memory_usage) for event in profiler.events() or ())
    return statistics.median(times), memory


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rows: dict[str, list[str]] = {}
    for pattern in PATTERNS.values():
        small, large = (_calls(pattern(n)) for n in (SMALL, 10 * SMALL))
        for name in small:
            (t0, m0), (t1, m1) = _cost(small[name]), _cost(large[name])
            rows.setdefault(name, []).append(f"{t1 / t0:.1f}× / {m1 / m0:.1f}×")
    print(f"| Time / memory | {' | '.join(PATTERNS)} |\n|---|{'--:|' * len(PATTERNS)}")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()

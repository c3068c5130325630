"""`python -m build_tools.simulate -m benchmarks.counts`: what a card would be asked to do.

These are the simulator's counts, not timings. Launches leave out torch's and CUB's.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

import voxelops
from benchmarks import backbone
from benchmarks.workloads import DATA, WORKLOADS
from tests import ptxsim

HEADER = (
    "| Work | Launches | Memsets | Syncs | MB allocated | Useful tensor-core work |\n"
    "|---|--:|--:|--:|--:|--:|"
)
Call = Callable[[], object]


def _layer(name: str, channels: int, backward: bool) -> Call:
    """On a map that is built already, but has no plan yet."""
    coords, shape = WORKLOADS[name].voxels().coords.cuda(), WORKLOADS[name].grid.shape
    mapped = voxelops.kernel_map(coords, shape, 3, kind="submanifold")
    features = torch.ones(len(coords), channels).half().cuda().requires_grad_(backward)
    weight = torch.ones(channels, channels, 3, 3, 3).half().cuda().requires_grad_(backward)

    def call() -> None:
        out = voxelops.sparse_conv(features, weight, mapped)
        if backward:
            out.backward(out.detach())

    return call


def _voxelize(name: str) -> Call:
    workload = WORKLOADS[name]
    limits = workload.max_points, workload.max_voxels
    return partial(voxelops.voxelize, workload.points.cuda(), workload.grid, *limits, reduce="mean")


def _map(name: str, kind: str, stride: int) -> Call:
    coords, shape = WORKLOADS[name].voxels().coords.cuda(), WORKLOADS[name].grid.shape
    return partial(voxelops.kernel_map, coords, shape, 3, stride, 1, kind=kind, batch_size=1)


def _backbone() -> Call:
    model = backbone.second_backbone(voxelops.nn).half().cuda().eval().requires_grad_(False)
    voxels = WORKLOADS["kitti"].voxels()
    x = voxelops.SparseTensor(voxels.features.half(), voxels.coords, backbone.SHAPE, 1).to("cuda")
    return partial(model, x)


def _works() -> Iterator[tuple[str, Callable[[], Call]]]:
    """Each with a function that prepares its call."""
    for name in WORKLOADS:
        yield f"voxelize, {name}", partial(_voxelize, name)
    for name in ("kitti", "street"):
        yield f"submanifold map, {name}", partial(_map, name, "submanifold", 1)
        yield f"strided map, {name}", partial(_map, name, "regular", 2)
        yield f"submanifold 64→64, float16, {name}", partial(_layer, name, 64, False)
    yield "submanifold 64→64, float16, kitti, with backward", partial(_layer, "kitti", 64, True)
    yield "SECOND backbone, float16, kitti", _backbone


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.counts", description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="rows with this in their name")
    only = parser.parse_args().only
    if not ptxsim.ACTIVE:
        parser.error("run this as: python -m build_tools.simulate -m benchmarks.counts")
    torch.cuda.memory.caching_allocator_enable(False)
    print(f"Counts, not timings, on {'real' if DATA else 'simulated'} scans.\n\n{HEADER}")
    for name, prepare in _works():
        if only not in name:
            continue
        call = prepare()
        with ptxsim.counted() as found:
            call()
        cells = [found.watched_launches, found.memsets, found.syncs]
        cells += [f"{found.allocated_bytes / 1e6:.1f}", ""]
        if found.tensor_products:
            with FlopCounterMode(display=False) as counter:
                prepare()()
            cells[-1] = f"{counter.get_total_flops() / 2 / found.tensor_products:.0%}"
        print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()

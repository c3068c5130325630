"""`python -m benchmarks.counts`: what a card would be asked to do, counted under the emulation.

These are counts, not timings. They leave out torch's own kernels, such as batch normalization.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

import voxelops
from benchmarks import backbone
from benchmarks.workloads import DATA, WORKLOADS
from build_tools.emulated import stand_in

HEADER = (
    "| Work | Launches | Memsets | Waits | MB allocated | MB gathered | Useful tensor-core work |\n"
    "|---|--:|--:|--:|--:|--:|--:|"
)
Call = Callable[[], object]


def _layer(name: str, channels: int, backward: bool) -> Call:
    """On a map that is built already, but has no plan yet."""
    coords, shape = WORKLOADS[name].voxels().coords, WORKLOADS[name].grid.shape
    mapped = voxelops.kernel_map(coords, shape, 3, kind="submanifold")
    features = torch.ones(len(coords), channels).half().requires_grad_(backward)
    weight = torch.ones(channels, channels, 3, 3, 3).half().requires_grad_(backward)

    def call() -> None:
        out = voxelops.sparse_conv(features, weight, mapped)
        if backward:
            out.backward(out.detach())

    return call


def _map(name: str, kind: str, stride: int) -> Call:
    coords, shape = WORKLOADS[name].voxels().coords, WORKLOADS[name].grid.shape
    return partial(voxelops.kernel_map, coords, shape, 3, stride, 1, kind=kind, batch_size=1)


def _backbone() -> Call:
    model = backbone.second_backbone(voxelops.nn).half().eval().requires_grad_(False)
    voxels = WORKLOADS["kitti"].voxels()
    x = voxelops.SparseTensor(voxels.features.half(), voxels.coords, backbone.SHAPE, 1)
    return partial(model, x)


def _works() -> Iterator[tuple[str, Callable[[], Call]]]:
    """Each with a function that prepares its call."""
    for name, workload in WORKLOADS.items():
        yield f"voxelize, {name}", partial(partial, workload.voxels)
    for name in ("kitti", "street"):
        yield f"submanifold map, {name}", partial(_map, name, "submanifold", 1)
        yield f"strided map, {name}", partial(_map, name, "regular", 2)
        yield f"submanifold 64→64, float16, {name}", partial(_layer, name, 64, False)
    yield "submanifold 64→64, float16, kitti, with backward", partial(_layer, "kitti", 64, True)
    yield "SECOND backbone, float16, kitti", _backbone


def _counted(module: ModuleType, call: Call) -> dict[str, int]:
    allocated = []

    def spy(allocate: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def noted(*args: Any, **options: Any) -> Tensor:
            allocated.append((tensor := allocate(*args, **options)).nbytes)
            return tensor

        return noted

    before = module.counts()
    with (
        mock.patch.object(torch, "empty", spy(torch.empty)),
        mock.patch.object(Tensor, "new_empty", spy(Tensor.new_empty)),
    ):
        call()
    counts = {name: count - before[name] for name, count in module.counts().items()}
    return counts | {"allocated_bytes": sum(allocated)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.counts", description=__doc__)
    parser.add_argument("--only", default="", metavar="TEXT", help="rows with this in their name")
    only = parser.parse_args().only
    works = [(name, prepare) for name, prepare in _works() if only in name]
    flops = {}
    for name, prepare in works:  # on the CPU's own kernels, which are quicker
        call = prepare()
        with FlopCounterMode(display=False) as counter:
            call()
        flops[name] = counter.get_total_flops()
    module = stand_in()
    print(f"Counts, not timings, on {'real' if DATA else 'simulated'} scans.\n\n{HEADER}")
    for name, prepare in works:
        counts = _counted(module, prepare())
        cells = [str(counts[key]) for key in ("launches", "memsets", "waits")]
        cells += [f"{counts[key] / 1e6:.1f}" for key in ("allocated_bytes", "copied_bytes")]
        products = counts["tensor_products"]
        cells.append(f"{flops[name] / 2 / products:.0%}" if products else "")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

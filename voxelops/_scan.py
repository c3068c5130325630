"""From a scan file to voxels to sparse-convolution indices, with their times."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch

import voxelops
from voxelops.io import SUFFIXES, read_points
from voxelops.scans import grid_for, simulate_scan, unit_of

T = TypeVar("T")


def timed(call: Callable[[], T]) -> tuple[T, str]:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        result = call()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return result, f"{1000 * statistics.median(times):.2f} ms"


def draw(voxels: voxelops.Voxels, grid: voxelops.VoxelGrid, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    cells = voxels.coords[:, 1:].cpu().flip(1).double()
    size, low = cells.new_tensor(grid.voxel_size), cells.new_tensor(grid.point_range[:3])
    centres = (cells + 0.5) * size + low
    x, y, z = centres[centres[:, 2].argsort()].T
    figure = Figure(figsize=(10, 8), layout="compressed")
    axes = figure.subplots()
    dots = axes.scatter(x, y, c=z, s=1.2, marker="s", linewidths=0, cmap="turbo")
    axes.set(aspect="equal", xlabel="x, m", ylabel="y, m")
    axes.set_title(title, parse_math=False)
    figure.colorbar(dots, label="height of the top voxel, m")
    figure.savefig(path, dpi=130, bbox_inches="tight")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", type=Path, help=f"{' '.join(SUFFIXES)}; else a simulated street")
    add("--columns", type=int, help="of a .bin file; by default 4, or 5 in a .pcd.bin")
    add("--voxel-size", type=float, nargs=3, help="default: by the points' spacing")
    add("--range", type=float, nargs=6, help="default: around the scan")
    add("--device", type=torch.device, default="cpu")
    add("--out", type=Path, help="a picture of the voxels from above, which needs matplotlib")


def report(args: argparse.Namespace) -> None:
    if args.file:
        name, (xyz, features, _) = args.file.name, read_points(args.file, args.columns)
        points = torch.cat([xyz, features], 1).to(args.device)
    else:
        name, points = "a simulated street", torch.from_numpy(simulate_scan()[0]).to(args.device)
    size = args.voxel_size
    if size is None:
        unit = unit_of(points)
        size = 0.1 * unit, 0.1 * unit, 0.15 * unit
    grid = voxelops.VoxelGrid(size, args.range) if args.range else grid_for(points, size)
    print(f"{name}: {len(points):,} points, on a grid of {grid.shape} cells (z, y, x)")
    corner = ", ".join(f"{value:.3f}" for value in grid.point_range[:3])
    print(f"voxels of {' x '.join(f'{side:g}' for side in size)}, from {corner} (x, y, z)")
    if (step := torch.finfo(points.dtype).eps * max(map(abs, grid.point_range))) > min(size) / 4:
        print(f"its float32 coordinates move in steps of up to {step:.2g}; store them as float64")

    voxels, took = timed(lambda: voxelops.voxelize(points, grid, max_points=5))
    print(f"voxelize: {len(voxels.coords):,} voxels keep {voxels.counts.sum():,} points, {took}")
    if outside := int((voxels.point_voxel < 0).sum()):
        print(f"{outside:,} points are outside the grid or not finite")
    for kind, stride in (("submanifold", 1), ("regular", 2)):
        build = partial(voxelops.kernel_map, voxels.coords, grid.shape, 3, stride, 1, kind=kind)
        mapped, took = timed(build)
        sizes = f"{len(mapped.out_coords):,} outputs, {(mapped.neighbors >= 0).sum():,} pairs"
        print(f"3x3x3 {kind} map, stride {stride}: {sizes}, {took}")
    if args.out:
        draw(voxels, grid, f"{len(voxels.coords):,} voxels of {name}", args.out)
        print(f"saved {args.out}")

"""From a scan to voxels to sparse-convolution indices, with a bird's-eye picture."""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from matplotlib.figure import Figure

import voxelops
from examples.files import SUFFIXES, add_columns, read_scan
from examples.scans import grid_for, simulate_scan, unit_of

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


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.scan", description=__doc__)
    parser.add_argument("scan", nargs="?", type=Path, help=f"{' '.join(SUFFIXES)}; else simulated")
    add_columns(parser)
    parser.add_argument("--voxel-size", type=float, nargs=3, help="default: by the points' spacing")
    parser.add_argument("--range", type=float, nargs=6, help="default: around the scan")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", type=Path, default=Path("voxels.png"))
    args = parser.parse_args(argv)

    try:
        cloud = read_scan(args.scan, args.columns) if args.scan else simulate_scan()[0]
        points = torch.from_numpy(cloud).to(args.device)
        size = args.voxel_size
        if size is None:
            unit = unit_of(points)
            size = 0.1 * unit, 0.1 * unit, 0.15 * unit
        grid = voxelops.VoxelGrid(size, args.range) if args.range else grid_for(points, size)
        name = args.scan.name if args.scan else "a simulated street"
        print(f"{name}: {len(points):,} points, on a grid of {grid.shape} cells (z, y, x)")
        corner = ", ".join(f"{value:.3f}" for value in grid.point_range[:3])
        print(f"voxels of {' x '.join(f'{side:g}' for side in size)}, from {corner} (x, y, z)")

        voxels, took = timed(lambda: voxelops.voxelize(points, grid, max_points=5))
        print(
            f"voxelize: {len(voxels.coords):,} voxels keep {voxels.counts.sum():,} points, {took}"
        )
        if outside := int((voxels.point_voxel < 0).sum()):
            print(f"{outside:,} points are outside the grid or not finite")
        for kind, stride in (("submanifold", 1), ("regular", 2)):
            build = partial(voxelops.kernel_map, voxels.coords, grid.shape, 3, stride, 1, kind=kind)
            mapped, took = timed(build)
            sizes = f"{len(mapped.out_coords):,} outputs, {(mapped.neighbors >= 0).sum():,} pairs"
            print(f"3x3x3 {kind} map, stride {stride}: {sizes}, {took}")

        draw(voxels, grid, f"{len(voxels.coords):,} voxels of {name}", args.out)
    except (OSError, ValueError) as error:
        parser.exit(1, f"error: {error}\n")
    print(f"saved {args.out}")


if __name__ == "__main__":
    main()

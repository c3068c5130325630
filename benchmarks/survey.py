"""`python -m benchmarks.survey FOLDER`: the time and memory of `examples.label`, on Linux."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import laspy
import numpy as np

from voxelops.scans import simulate_scan

ORIGIN = np.array([512_000.0, 5_412_000.0, 300.0])


def write_survey(path: Path, count: int) -> None:
    """Simulated streets on a square of blocks, which overlap at their edges."""
    streets = [simulate_scan(seed)[0][:, :3] for seed in range(7)]
    side = round((count / len(streets[0])) ** 0.5)
    header = laspy.LasHeader(point_format=6, version="1.4")
    header.offsets, header.scales = ORIGIN, [0.001] * 3
    with laspy.open(path, "w", header=header) as writer:
        block = 0
        while (left := count - writer.header.point_count) > 0:
            xyz = (
                streets[block % 7][:left]
                + ORIGIN
                + [100.3 * (block % side), 50.1 * (block // side), 0]
            )
            points = laspy.ScaleAwarePointRecord.zeros(len(xyz), header=header)
            points.x, points.y, points.z = xyz.T
            writer.write_points(points)
            block += 1


def run(*arguments: object) -> tuple[float, float]:
    """The seconds of a Python with one thread, and the peak MiB of its largest process."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    quiet = subprocess.DEVNULL
    child = subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, stdout=quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.survey", description=__doc__)
    parser.add_argument("folder", type=Path, help="with room for 150 bytes for each point")
    parser.add_argument("--points", type=int, default=30_000_000)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    model, picture = args.folder / "model.pt", f"--out={args.folder / 'picture.png'}"
    if not model.exists():
        run("-m", "examples.segment", "--steps=40", "--scans=4", "--save", model, picture)
    loopback = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", *loopback
    rows = ["| Points | Ranks | Seconds | Peak MiB of a rank |", "|--:|--:|--:|--:|"]
    for count, ranks in ((args.points // 10, 1), (args.points, 1), (args.points, 2)):
        source, target = args.folder / f"{count}.las", args.folder / f"{count}-by-{ranks}.las"
        if not source.exists():
            write_survey(source, count)
        launcher = torchrun if ranks > 1 else ()
        seconds, peak = run(*launcher, "-m", "examples.label", model, source, target, picture)
        rows.append(f"| {count:,} | {ranks} | {seconds:.1f} | {peak:,.0f} |")
    subprocess.run(["cmp", args.folder / f"{args.points}-by-1.las", target], check=True)
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()

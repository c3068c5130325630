"""`python -m benchmarks`: time the ops beside their peers, and print a table."""

import argparse
import importlib
import platform
import re
from pathlib import Path

import torch

import voxelops
from benchmarks import report
from benchmarks.harness import measure
from benchmarks.workloads import DATA

SUITES = [
    "voxels",
    "maps",
    "conv",
    "inference",
    "tiny",
    "tables",
    "splat",
    "boxes",
    "points",
    "deploy",
    "unet",
]
DOCS = Path(__file__).resolve().parent.parent / "docs"


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        info = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
        isa = voxelops.build_info()["instruction_set"]
        hardware = f"{model[1] if model else platform.processor()} ({isa})"
    return f"{hardware}, torch {torch.__version__}, {'real' if DATA else 'simulated'} scans."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", default=SUITES, help=f"of: {', '.join(SUITES)}")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--only", default="", metavar="TEXT", help="rows with this in their name")
    parser.add_argument("--seconds", type=float, default=3, help="time to spend on each row")
    parser.add_argument("--write", action="store_true", help="rewrite the table and chart in docs/")
    args = parser.parse_args()

    torch.set_num_threads(1)
    lines = [describe(args.device), "", *report.HEADER.splitlines()]
    print(*lines, sep="\n")
    results = []
    for suite in args.suites:
        torch.manual_seed(0)
        for case in importlib.import_module(f"benchmarks.{suite}").cases(args.device):
            if args.only in case.name:
                results.append(measure(case, args.device, args.seconds))
                lines.append(report.row(results[-1]))
                print(lines[-1], flush=True)
    if args.write:
        page, kind = DOCS / "performance.md", args.device.type
        before, start, rest = page.read_text("utf-8").partition(f"<!-- {kind} -->\n")
        lines = [re.sub(r"[^|]*\|$", "", line) for line in lines]  # the page has no targets
        lines += ["", f"![Our times beside the peers' and the floor]({kind}.png)", ""]
        page.write_text(before + start + "\n".join(lines) + rest[rest.index("<!--") :], "utf-8")
        report.chart(results, DOCS / f"{kind}.png")


if __name__ == "__main__":
    main()

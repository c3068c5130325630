"""`python -m build_tools.registers`: fail if a hot CUDA kernel spills or uses local memory.

It compiles device code only, and needs no GPU.
"""

import argparse
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

from build_tools import BUILD, cuda
from build_tools.compile import nvcc_command, write_sources
from codegen import FAMILIES
from codegen.core.target import Target

ARCHITECTURES = ["8.0", "9.0", "12.0"]
HOT_FAMILIES = ["conv", "maps", "voxels"]
_FOLDER = BUILD / "registers"
_REPORT = re.compile(
    r"Function properties for (_ZN2vx\w+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*\n.*Used (\d+) registers"
)


class Kernel(NamedTuple):
    name: str
    local_bytes: int
    spilled_bytes: int
    registers: int


def compiled_kernels(command: list[str]) -> list[Kernel]:
    """Our kernels, as ptxas reports them when this nvcc command compiles their file."""
    done = subprocess.run(
        [*command, "-cubin", "-Xptxas=-v", "-o", os.devnull], capture_output=True, text=True
    )
    found = [Kernel(name, *map(int, sizes)) for name, *sizes in _REPORT.findall(done.stderr)]
    if done.returncode or not found:
        raise RuntimeError(f"{command[-1]} gave no kernels:\n{done.stderr}")
    return found


def unseen(families: list[str], kernels: list[Kernel]) -> list[str]:
    """The variants that these families list, and that are not among the kernels."""
    mangled = " ".join(kernel.name for kernel in kernels)
    kinds = [kind for family in FAMILIES if family.name in families for kind in family.kernels]
    names = [kind(variant).name for kind in kinds for variant in kind.variants]
    return [name for name in names if f"{len(name)}{name}" not in mangled]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m build_tools.registers", description=__doc__)
    parser.add_argument("units", nargs="*", default=HOT_FAMILIES, help="as conv or conv/forward")
    parser.add_argument("--architectures", nargs="+", default=ARCHITECTURES, metavar="8.6")
    args = parser.parse_args()
    if (nvcc := cuda.find_nvcc()) is None:
        parser.error("needs nvcc, and VOXELOPS_CPU_ONLY unset")
    sources: dict[str, Path] = {}
    for path in write_sources(Target.CUDA, _FOLDER / "src"):
        family = path.parent.parent.name
        if {family, f"{family}/{path.stem}"} & set(args.units) and path.suffix == ".cu":
            sources[f"{family}/{path.stem}"] = path
    if not sources:
        parser.error(f"no units are named {', '.join(args.units)}")

    jobs = list(product(sources, args.architectures))
    commands = [[*nvcc_command(nvcc, [arch], _FOLDER), str(sources[unit])] for unit, arch in jobs]
    faults, seen = [], []
    print("| Unit | Architecture | Kernels | Most registers | With local memory |")
    print("|---|---|--:|--:|--:|")
    with ThreadPoolExecutor(int(os.environ.get("MAX_JOBS", os.cpu_count() or 1))) as pool:
        for (unit, arch), kernels in zip(jobs, pool.map(compiled_kernels, commands), strict=True):
            bad = [kernel for kernel in kernels if kernel.local_bytes or kernel.spilled_bytes]
            most = max(kernel.registers for kernel in kernels)
            print(f"| {unit} | {arch} | {len(kernels)} | {most} | {len(bad)} |", flush=True)
            faults += [f"{arch}: {kernel}" for kernel in bad]
            seen += kernels
    faults += [f"{name} was not compiled" for name in unseen(args.units, seen)]
    print(*faults, sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())

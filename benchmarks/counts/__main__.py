"""`python -m build_tools.simulate -m benchmarks.counts`: what a card would be asked to do.

These are the simulator's counts, not timings. The peer is spconv-triton.
"""

import argparse
import os
import subprocess
import sys
import tempfile

import torch

from benchmarks.counts import layers, ops
from benchmarks.counts.tally import MULTIPROCESSORS
from benchmarks.workloads import DATA
from build_tools import cuda
from tests import ptxsim


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.counts", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="in a row's name")
    parser.add_argument("--tries", type=int, default=2, help="of the peer's tiles; by default 2")
    args = parser.parse_args()
    if not ptxsim.ACTIVE:
        parser.error("run this as: python -m build_tools.simulate -m benchmarks.counts")
    if "PTXSIM_COUNTERS" not in os.environ:
        # The simulator has read its settings by now. Watching for races would only slow it down.
        with tempfile.NamedTemporaryFile() as file:
            settings = {
                "PTXSIM_COUNTERS": file.name,
                "PTXSIM_MULTIPROCESSORS": f"{MULTIPROCESSORS}",
            }
            # conda-forge's Triton compiles against the driver's header, which it does not bring.
            settings["CPATH"] = cuda.include_folder(cuda.find_nvcc() or "nvcc")
            rest = {name: value for name, value in os.environ.items() if name != "PTXSIM_WATCH"}
            return subprocess.call(sys.orig_argv, env=settings | rest)
    torch.cuda.init()
    torch.cuda.memory.caching_allocator_enable(False)
    print(f"Counts, not timings, on {'real' if DATA else 'simulated'} scans.")
    for header, rows in ((ops.HEADER, ops.rows()), (layers.HEADER, layers.rows(args.tries))):
        print(f"\n{header}")
        for name, cells in rows:
            if any(text in name for text in args.only):
                print(f"| {name} | {' | '.join(cells())} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())

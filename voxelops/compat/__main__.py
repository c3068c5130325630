"""Run a script, or a module with -m, with the drop-ins switched on."""

import argparse
import runpy
import sys
from pathlib import Path

from voxelops.compat import install


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m voxelops.compat", description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="run code that names CUDA on the CPU")
    parser.add_argument("-m", dest="module", action="store_true", help="run a module")
    parser.add_argument("script")
    parser.add_argument("args", nargs="*", default=[], help="passed on as they are")
    # Ours end with the script's name.
    own = next(
        (at + 1 for at, word in enumerate(sys.argv) if at and word[:1] != "-"), len(sys.argv)
    )
    options = parser.parse_args(sys.argv[1:own])
    if not options.module and not Path(options.script).exists():
        parser.error(f"there is no file {options.script}")
    install(cpu=options.cpu)
    sys.argv = sys.argv[own - 1 :]
    if options.module:
        runpy.run_module(options.script, run_name="__main__", alter_sys=True)
        return
    # As Python does: the script's folder takes the place of the working directory.
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = str(Path(options.script).resolve().parent)
    runpy.run_path(options.script, run_name="__main__")


if __name__ == "__main__":
    main()

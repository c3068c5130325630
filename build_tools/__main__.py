"""`python -m build_tools`: rebuild in place, or make one of the things below instead."""

import argparse
import subprocess
from pathlib import Path

from build_tools import ROOT
from build_tools.compile import install, installed_targets, write_sources
from build_tools.library import install_library
from build_tools.onnx import install_operators
from codegen.core.target import Target


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m build_tools", description=__doc__)
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--library", type=Path, metavar="PREFIX", help="install the C library under it")
    instead("--sources", type=Path, metavar="FOLDER", help="write every target's sources there")
    args = parser.parse_args()
    try:
        if args.library:
            install_library(installed_targets(), args.library)
            print(f"installed libvoxelops, voxelops.h and the CMake package under {args.library}")
        elif args.sources:
            for target in Target:
                write_sources(target, args.sources / target.value)
            print(f"wrote the generated sources to {args.sources}")
        else:
            install(installed_targets(), ROOT / "voxelops")
            install_operators(installed_targets(), ROOT / "voxelops")
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()

"""`python -m build_tools`: rebuild in place, or write the generated sources for reading."""

import argparse
from pathlib import Path

from build_tools import ROOT
from build_tools.compile import install, installed_targets, write_sources
from codegen.core.target import Target


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m build_tools", description=__doc__)
    parser.add_argument(
        "--sources", type=Path, metavar="FOLDER", help="write every target's sources here instead"
    )
    folder = parser.parse_args().sources
    if folder is None:
        install(installed_targets(), ROOT / "voxelops")
        return
    for target in Target:
        write_sources(target, folder / target.value)
    print(f"wrote the generated sources to {folder}")


if __name__ == "__main__":
    main()

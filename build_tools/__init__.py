"""Finds compilers and headers, runs the generator and ninja, and checks a GPU machine."""

import os
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"


def write_if_changed(path: Path, content: bytes) -> None:
    """Leave an unchanged file's time stamp alone, so that ninja does not rebuild from it."""
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def environment_with(modules: Sequence[Path]) -> dict[str, str]:
    """Variables under which Python, and its children, run the checkout with these built modules."""
    paths = [ROOT / "build_tools" / "startup", ROOT, os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "VOXELOPS_MODULES": os.pathsep.join(map(str, modules)),
    }

"""Drop-ins with the names and signatures of spconv, mmcv, pytorch3d and OpenPCDet's box ops."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

from voxelops.compat import _finder

__all__ = ["install"]


def install() -> None:
    """Lead the peers' import paths to voxelops, here and in Python processes started from now on.

    Raises `RuntimeError` if a peer is imported already, since its users would keep their copy.
    """
    if not _finder.is_active():
        if loaded := [name for name in _finder.REPLACED if sys.modules.get(name)]:
            raise RuntimeError(
                f"{' and '.join(loaded)} was imported before voxelops.compat.install(). Call it "
                "first, or start with: python -m voxelops.compat script.py"
            )
        _finder.activate()
    # Spawned workers import the script before any of its code could run, and inherit only this.
    startup = str(Path(__file__).parent / "_startup")
    paths = os.environ["PYTHONPATH"].split(os.pathsep) if os.environ.get("PYTHONPATH") else []
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, *(p for p in paths if p != startup)])


def __getattr__(name: str) -> ModuleType:
    if name in ("iou3d_nms_utils", "mmcv", "pytorch3d", "spconv", "tensorview"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

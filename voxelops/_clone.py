"""Python looks in the current folder first, so a clone hides the package that pip built from it."""

import importlib.util
import sys
from pathlib import Path


def import_installed() -> None:
    """Makes the first built copy on `sys.path` the module `voxelops`, in place of this clone."""
    for folder in sys.path:
        package = Path(folder, "voxelops")
        spec = importlib.util.spec_from_file_location("voxelops", package / "__init__.py")
        if spec and spec.loader and (package / "_kernels.py").exists():
            sys.modules["voxelops"] = module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return
    raise ImportError(
        f"voxelops is not built. In {Path(__file__).parent.parent}, run: pip install ."
    )

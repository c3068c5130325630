"""Patches for OpenPCDet's own modules, where they would raise."""

from typing import Any

import numpy as np

from voxelops.compat._proxy import ModuleProxy


def numpy_aliases(module: Any) -> None:
    """NumPy 1.24 removed `np.int` and `np.float`."""
    module.np = ModuleProxy(np, int=int, float=float)

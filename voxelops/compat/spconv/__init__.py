"""spconv 2.3's API on voxelops. Checkpoints load in both directions and give the same outputs.

The layers at this top level are spconv 1's, with its weight layout.
`docs/moving-over.md` lists the deliberate differences.
"""

import importlib
from typing import Any

from voxelops.compat._unsupported import missing
from voxelops.compat.spconv import constants, core
from voxelops.compat.spconv.core import ConvAlgo

__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [2, 3, 8]

__all__ = ["SPCONV_VERSION_NUMBERS", "ConvAlgo", "__version__", "constants", "core"]
_OLDER = ("RemoveGrid", "ToDense", "conv", "modules", "pool")


def __getattr__(name: str) -> Any:
    """spconv 1's names, on demand, since they import `spconv.pytorch`."""
    if name.startswith(("Sparse", "SubM")) or name in _OLDER:
        layers = importlib.import_module("voxelops.compat.mmcv._sparse_layers")
        if name in ("conv", "modules", "pool"):
            return layers
        if hasattr(layers, name):
            return getattr(layers, name)
    missing("spconv", name)

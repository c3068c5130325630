"""spconv 2.3's API on voxelops. Checkpoints load in both directions and give the same outputs.

`docs/moving-over.md` lists the deliberate differences.
"""

from voxelops.compat.spconv import constants, core
from voxelops.compat.spconv.core import ConvAlgo

__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [2, 3, 8]

__all__ = ["SPCONV_VERSION_NUMBERS", "ConvAlgo", "__version__", "constants", "core"]

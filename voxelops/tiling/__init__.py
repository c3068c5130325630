"""Running a network on a large scene piece by piece, with the results of the whole."""

from voxelops._runtime.names import name_publicly
from voxelops.tiling._reach import Reach, reach
from voxelops.tiling._tiled import tiled
from voxelops.tiling._tiles import Tile, tiles

__all__ = ["Reach", "Tile", "reach", "tiled", "tiles"]
name_publicly(globals())

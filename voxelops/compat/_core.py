"""All that the drop-ins use of voxelops beyond its public API.

- `checks`, `checked_boxes`, `checked_coords`, `checked_features`, `checked_input` and
  `check_channels` raise voxelops' usual errors for a peer's arguments.
- `Geometry` is a window's sizes, `geometry` and `checked_shape` check them, and `build_map` and
  `identity_map` make maps of them. `convolve` takes a weight in any order of axes.
- `Sites` are coordinates with their cached maps, and a `Step` is a layer's move between two of
  them, which `inverse_of` undoes. `addable` and `add_on_union` add features on different sites.
  What is cached on sites has to be a `cacheable_copy`. `DuplicateCoordinatesError` lets a peer that
  tolerates duplicates merge them.
- A subclass of `SparseTensor` finds its sites with `_current_sites()`, and overrides `_moved`,
  which gives a layer's result. It holds its coordinates in `_coords` and its sites in `_sites`.
- `find_rows` and `corners` look sites up, `blend_rows` and `spread_rows` move features along what
  was found, and `reversed_map` turns a map round. `group_norm` and `sparse_sum_pool` work on rows.
- `promise_rows` lets a normalisation follow a layer in a graph, and `untraced` keeps a function out
  of `torch.compile`. `public` gives a class the path that pickles name.
- `stacked` holds the native ops that exist only for OpenPCDet's and mmcv's stacked clouds.
- A `Dialect` tells `freeze` about a library's tensors and convolutions, and `FOREIGN` lists those
  for a peer's own classes. It looks through a class that `_only_unwraps` features for a base class
  of torch's, or `_only_runs` the child of that name on them.
"""

from voxelops._ops import stacked
from voxelops._ops.boxes import checked_boxes
from voxelops._ops.conv import convolve
from voxelops._ops.lookup import blend_rows, corners, find_rows, spread_rows
from voxelops._ops.maps import (
    Geometry,
    Sizes,
    build_map,
    checked_coords,
    checked_features,
    checked_shape,
    geometry,
    identity_map,
)
from voxelops._ops.pool import sparse_sum_pool
from voxelops._runtime import checks
from voxelops._runtime.cache import cacheable_copy
from voxelops._runtime.checks import DuplicateCoordinatesError
from voxelops._runtime.names import public
from voxelops._runtime.operators import untraced
from voxelops._sparse import Sites, Step
from voxelops._sparse.sites import reversed_map
from voxelops._sparse.tensor import addable
from voxelops._sparse.union import add_on_union
from voxelops.nn._base import checked_input, promise_rows
from voxelops.nn._conv import check_channels, inverse_of
from voxelops.nn._inference.dialects import FOREIGN, Dialect
from voxelops.nn._norm import group_norm

__all__ = [
    "FOREIGN",
    "Dialect",
    "DuplicateCoordinatesError",
    "Geometry",
    "Sites",
    "Sizes",
    "Step",
    "add_on_union",
    "addable",
    "blend_rows",
    "build_map",
    "cacheable_copy",
    "check_channels",
    "checked_boxes",
    "checked_coords",
    "checked_features",
    "checked_input",
    "checked_shape",
    "checks",
    "convolve",
    "corners",
    "find_rows",
    "geometry",
    "group_norm",
    "identity_map",
    "inverse_of",
    "promise_rows",
    "public",
    "reversed_map",
    "sparse_sum_pool",
    "spread_rows",
    "stacked",
    "untraced",
]

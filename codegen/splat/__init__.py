"""Points and their features spread into dense volumes, and the gradients of that."""

from codegen.core.family import Family
from codegen.core.signature import op
from codegen.core.types import INTEGERS, REALS
from codegen.splat.kernels import KERNELS

_INPUTS = "T points[b, n, 3], T features[b, n, c], bool? mask[b, n], I? grid_sizes[b, 3]"
_RULE = "bool nearest, bool align_corners"


class Splat(Family):
    kernels = KERNELS

    splat = op(
        "A positive `floor` divides the volumes by the densities, or by itself where greater.",
        f"{_INPUTS}, ints shape[3], {_RULE}, float floor",
        "T volumes[b, c, *shape], T densities[b, 1, *shape]",
        syncs="grid_sizes is not None",
        T=REALS,
        I=INTEGERS,
    )

    splat_gradients = op(
        "`volumes` and `densities` are the gradients of the undivided sums.",
        f"{_INPUTS}, {_RULE}, T volumes[b, c, z, y, x], T densities[b, 1, z, y, x]",
        "T grad_points[b, n, 3], T grad_features[b, n, c]",
        T=REALS,
        I=INTEGERS,
    )

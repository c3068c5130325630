"""Gathering the features of groups of points."""

import math
from collections.abc import Sequence

from torch import Tensor

from voxelops import _kernels
from voxelops._ops.lookup import blend_rows
from voxelops._ops.scatter import gather
from voxelops._runtime import checks


def group_points(
    features: Tensor,
    indices: Tensor,
    fill: float = 0,
    *,
    weights: Tensor | None = None,
    check: bool = True,
) -> Tensor:
    """The features of each group's points, as [..., M, k, C].

    Args:
        features: [..., N, C].
        indices: [..., M, k], or any shape after the leading dimensions.
        fill: What an index of -1 gives.
        weights: [..., M, k]. The result is then each group's weighted sum, [..., M, C], to which -1
            adds nothing.
        check: Any other index outside the cloud raises `IndexError`. Without it, that counts as -1.

    ```python
    voxelops.group_points(torch.rand(1000, 32), torch.randint(1000, (50, 16)))  # [50, 16, 32]
    ```
    """
    dtypes = checks.MOVABLE if weights is None else checks.FLOATS
    features = checks.tensor("features", features, dtypes)
    indices = checks.tensor("indices", indices, checks.INTEGERS)
    leading = features.shape[:-2]
    if features.ndim < 2:
        raise ValueError(f"features must have shape [..., N, C], got {list(features.shape)}")
    if indices.ndim <= len(leading) or indices.shape[: len(leading)] != leading:
        raise ValueError(
            f"indices must have the leading dimensions of features, {list(leading)}, and more, "
            f"got shape {list(indices.shape)}"
        )
    checks.same_device(features=features, indices=indices)
    rows = features.flatten(0, -2)
    if len(leading):
        indices = as_rows(indices, leading, features.shape[-2], bool(check))
    check = bool(check) and not len(leading)
    if weights is None:
        return gather(rows, indices, fill, check=check)
    weights = checks.tensor("weights", weights, checks.FLOATS)
    checks.shaped("weights", weights, indices.shape)
    table = math.prod(indices.shape[:-1]), indices.shape[-1]
    sums = blend_rows(rows, indices.reshape(table), weights.reshape(table), check)
    return sums.view(*indices.shape[:-1], rows.shape[1])


def as_rows(indices: Tensor, leading: Sequence[int], size: int, check: bool) -> Tensor:
    """Indices that count within clouds of this size, as rows of the whole batch."""
    table = indices.reshape(math.prod(leading), math.prod(indices.shape[len(leading) :]))
    return _kernels.batch_rows(table, size, check).view(indices.shape)

"""`knn_cuda`, on either device."""

from torch import Tensor, nn

import voxelops
from voxelops._runtime import checks

__all__ = ["KNN"]


class KNN(nn.Module):
    """The distances and int64 indices [B, k, M] of the `ref` [B, D, N] nearest to each query.

    With `transpose_mode` clouds are [B, N, D] and results [B, M, k]. Neither has a gradient.
    """

    def __init__(self, k: int, transpose_mode: bool = False) -> None:
        super().__init__()
        self.k, self._t = k, transpose_mode

    def forward(self, ref: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        points, queries = ((x if self._t else x.mT).detach().float() for x in (ref, query))
        k = checks.integer("k", self.k, 0, points.shape[-2])
        distances, rows = voxelops.knn(points, queries, k)
        return (distances, rows) if self._t else (distances.mT.contiguous(), rows.mT.contiguous())

"""What the sparse tensors of every library have in common."""

from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from voxelops._ops.maps import KernelMap
from voxelops._runtime import checks, promises
from voxelops.sparse.padded import padded, plain
from voxelops.sparse.status import Status

Self = TypeVar("Self", bound="SparseFeatures")


class SparseFeatures:
    """[N, C] features at sites. This is all that containers and fusing know of a tensor."""

    feature_names: ClassVar[tuple[str, ...]] = ("features",)
    """The attributes that give the features."""
    replacer_names: ClassVar[tuple[str, ...]] = ("with_features",)
    """The methods that give the same sites with other features."""
    _features: Tensor

    @property
    def features(self) -> Tensor:
        """[N, C]."""
        return self._features if self.status is None else padded(self._features)

    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = plain(features)

    @property
    def device(self) -> torch.device:
        return self._features.device

    @property
    def dtype(self) -> torch.dtype:
        return self._features.dtype

    def size(self, dim: int | None = None) -> Any:
        """That of the features."""
        return self._features.shape if dim is None else self._features.shape[dim]

    def with_features(self: Self, features: Tensor) -> Self:
        """Other features on the same sites, sharing this tensor's maps."""
        raise NotImplementedError

    @property
    def status(self) -> Status | None:
        """With a fixed capacity: that, and the faults so far."""
        raise NotImplementedError

    def batch_indices(self) -> Tensor:
        """[N]: each row's batch index, or -1 for padding."""
        raise NotImplementedError

    @property
    def overflow(self) -> Tensor:
        """A bool scalar on the device: whether `voxelize` or a layer had more sites than rows."""
        return (self._status_now() or Status(0)).report(self._features.device)[2] >= 0

    def _status_now(self) -> Any:
        """With what only the coordinates that a caller holds can tell."""
        return self.status

    @property
    def sums_rows(self) -> bool:
        """Whether a convolution first adds up the rows of duplicate sites."""
        return False

    def lines_up(self, map: KernelMap, whole: bool) -> bool:
        """Whether the rows are known to be the map's outputs.

        That is for a sum of `whole` tensors, or else of their features.
        """
        same = self._features.shape[0] == map._table.shape[0]
        return not self.sums_rows and promises.is_known(same)

    def joined(self: Self, other: Any) -> Self:
        """This tensor, with the faults that another operand has had too."""
        return self


def checked_rows(features: Tensor, coords: Tensor) -> Tensor:
    if type(features) is not Tensor or features.ndim != 2 or features.layout is not torch.strided:
        features = checks.tensor("features", plain(features), None, "N, C")
    if features.device != coords.device:
        checks.same_device(coords=coords, features=features)
    checks.same_rows("features", features, coords.shape[0], "coords")
    return features

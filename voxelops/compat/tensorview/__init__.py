"""As much of `cumm.tensorview` as the voxel generators of `spconv.utils` need."""

from typing import Any

import torch
from numpy.typing import NDArray


class Tensor:
    """An array in host memory, or a torch tensor on a GPU."""

    def __init__(self, array: NDArray[Any] | torch.Tensor) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    @property
    def ndim(self) -> int:
        return self._array.ndim

    def dim(self, axis: int) -> int:
        return self.shape[axis]

    def cpu(self) -> "Tensor":
        return Tensor(self.numpy_view()) if isinstance(self._array, torch.Tensor) else self

    def cuda(self) -> "Tensor":
        return Tensor(torch.as_tensor(self._array).cuda())

    def numpy(self) -> NDArray[Any]:
        return self.numpy_view().copy()

    def numpy_view(self) -> NDArray[Any]:
        """A copy, of what is on a GPU."""
        return self._array.cpu().numpy() if isinstance(self._array, torch.Tensor) else self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A tensor that shares the array's memory."""
    return Tensor(array)

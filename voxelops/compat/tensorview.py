"""As much of `cumm.tensorview` as the voxel generators of `spconv.utils` need."""

from typing import Any

from numpy.typing import NDArray


class Tensor:
    """An array in host memory."""

    def __init__(self, array: NDArray[Any]) -> None:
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
        return self

    def numpy(self) -> NDArray[Any]:
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A tensor that shares the array's memory."""
    return Tensor(array)

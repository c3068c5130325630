"""Sparse pooling layers. Only active inputs take part."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor

from voxelops._ops.maps import Geometry, KernelMap, Sizes, geometry
from voxelops._ops.pool import sparse_avg_pool, sparse_max_pool
from voxelops._ops.scatter import scatter
from voxelops._runtime import checks
from voxelops._sparse import SparseTensor
from voxelops.nn._base import SparseModule, checked_input, slide


class _Pool(SparseModule):
    ndim: ClassVar[int]
    ceil_mode = False  # for layers that were pickled without it

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.ceil_mode = bool(ceil_mode)
        stride = kernel_size if stride is None else stride
        window = geometry(self.ndim, "regular", kernel_size, stride, padding, dilation)
        _, self.kernel_size, self.stride, self.padding, self.dilation, _ = window

    def _pool(self, features: Tensor, map: KernelMap) -> Tensor:
        raise NotImplementedError

    def forward(self, x: SparseTensor, sites: SparseTensor | None = None) -> SparseTensor:
        """With `sites`, the outputs are that tensor's sites, in its order."""
        sizes = self.kernel_size, self.stride, self.padding, self.dilation, (0,) * self.ndim
        x = checked_input(x, self, self.ndim)
        return slide(self, x, Geometry("regular", *sizes).ceiled(self.ceil_mode), self._pool, sites)

    def extra_repr(self) -> str:
        return (
            f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}, "
            f"dilation={self.dilation}"
        ) + (", ceil_mode=True" if self.ceil_mode else "")


class _MaxPool(_Pool):
    """The maximum of each window's active inputs. The stride defaults to the kernel size."""

    def _pool(self, features: Tensor, map: KernelMap) -> Tensor:
        return sparse_max_pool(features, map)


class _AvgPool(_Pool):
    """The mean of each window's active inputs. The stride defaults to the kernel size."""

    def _pool(self, features: Tensor, map: KernelMap) -> Tensor:
        return sparse_avg_pool(features, map)


class SparseUpsample(SparseModule):
    """Each site's features at all the sites that it covers on a finer grid.

    That is `torch.nn.Upsample` in its "nearest" mode, for whole factors.
    """

    def __init__(self, scale_factor: Sizes = 2) -> None:
        super().__init__()
        self.scale_factor: Sizes = (
            checks.integers("scale_factor", scale_factor, None, 1)
            if isinstance(scale_factor, Sequence)
            else checks.integer("scale_factor", scale_factor, 1)
        )

    def forward(self, x: SparseTensor, sites: SparseTensor | None = None) -> SparseTensor:
        """With `sites`, the outputs are that tensor's sites, in its order."""
        ndim = len(checked_input(x, self).spatial_shape)
        factors = checks.integers("scale_factor", self.scale_factor, ndim, 1)
        return slide(
            self, x, geometry(ndim, "transposed", factors, factors), sparse_avg_pool, sites
        )

    def extra_repr(self) -> str:
        return f"scale_factor={self.scale_factor}"


class _GlobalPool(SparseModule):
    _reduce: ClassVar[str]

    def forward(self, x: SparseTensor) -> Tensor:
        sites = checked_input(x, self)._current_sites()
        batch = sites.valid_coords()[:, 0]
        return scatter(x.features, batch, sites.batch_size, self._reduce, check=False)


class SparseGlobalMaxPool(_GlobalPool):
    """Each sample's maximum as [batch_size, C], or zeros for a sample without sites."""

    _reduce = "max"


class SparseGlobalAvgPool(_GlobalPool):
    """Each sample's mean as [batch_size, C], or zeros for a sample without sites."""

    _reduce = "mean"

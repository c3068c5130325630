"""spconv's pooling layers."""

from torch import Tensor

from voxelops import scatter, sparse_avg_pool
from voxelops._ops.maps import Sizes
from voxelops.compat.spconv.core import ConvAlgo
from voxelops.compat.spconv.pytorch._window import WindowLayer, max_from_zero
from voxelops.compat.spconv.pytorch.core import SparseConvTensor
from voxelops.compat.spconv.pytorch.modules import SparseModule
from voxelops.sparse.status import nan_after_fault


class _Pool(SparseModule, WindowLayer):
    def __init__(
        self,
        ndim: int,
        kernel_size: Sizes = 3,
        stride: Sizes | None = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: str | None = None,
        subm: bool = False,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        stride = kernel_size if stride is None else stride
        self._set_sizes(ndim, subm, kernel_size, stride, padding, dilation)
        self.indice_key = indice_key
        self._configure(algo, record_voxel_count and not subm)

    def extra_repr(self) -> str:
        return f"kernel_size={self.kernel_size}, stride={self.stride}, padding={self.padding}"


class SparseMaxPool(_Pool):
    """Checkpoints depend on it: the maximum starts from zero, and ties all get the gradient."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._slide(input, max_from_zero, "max")


class SparseAvgPool(_Pool):
    """The mean of each window's active inputs."""

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return self._slide(input, sparse_avg_pool)


class _FixedRank(_Pool):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: str | None = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        sizes = kernel_size, stride, padding, dilation
        super().__init__(self.ndim, *sizes, indice_key, False, algo, record_voxel_count, name)


class SparseGlobalMaxOrAvgPool(SparseModule):
    """Each sample's maximum or mean, as [batch_size, C]."""

    def __init__(self, is_mean: bool, name: str | None = None) -> None:
        super().__init__(name)
        self.is_mean = is_mean

    def forward(self, input: SparseConvTensor) -> Tensor:
        reduce = "mean" if self.is_mean else "max"
        pooled = scatter(input._features, input.batch_indices(), int(input.batch_size), reduce)
        return nan_after_fault(pooled, input._status_now())


class SparseGlobalAvgPool(SparseGlobalMaxOrAvgPool):
    """Each sample's mean, as [batch_size, C]."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(True, name)


class SparseGlobalMaxPool(SparseGlobalMaxOrAvgPool):
    """Each sample's maximum, as [batch_size, C]."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(False, name)


class SparseMaxPool1d(_FixedRank, SparseMaxPool):
    """The maximum of each window's active inputs, over one axis."""

    ndim = 1


class SparseMaxPool2d(_FixedRank, SparseMaxPool):
    """The maximum of each window's active inputs, over two axes."""

    ndim = 2


class SparseMaxPool3d(_FixedRank, SparseMaxPool):
    """The maximum of each window's active inputs, over three axes."""

    ndim = 3


class SparseMaxPool4d(_FixedRank, SparseMaxPool):
    """The maximum of each window's active inputs, over four axes."""

    ndim = 4


class SparseAvgPool1d(_FixedRank, SparseAvgPool):
    """The mean of each window's active inputs, over one axis."""

    ndim = 1


class SparseAvgPool2d(_FixedRank, SparseAvgPool):
    """The mean of each window's active inputs, over two axes."""

    ndim = 2


class SparseAvgPool3d(_FixedRank, SparseAvgPool):
    """The mean of each window's active inputs, over three axes."""

    ndim = 3


class SparseAvgPool4d(_FixedRank, SparseAvgPool):
    """The mean of each window's active inputs, over four axes."""

    ndim = 4

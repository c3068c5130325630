"""MinkowskiEngine's pooling, over windows and over whole batch elements."""

from voxelops import scatter, sparse_avg_pool, sparse_max_pool
from voxelops._ops.maps import Sizes
from voxelops._ops.pool import sparse_sum_pool
from voxelops.compat.MinkowskiEngine._enums import PoolingMode
from voxelops.compat.MinkowskiEngine._kernel import KernelGenerator
from voxelops.compat.MinkowskiEngine._rows import Rows, checked_rows
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor
from voxelops.compat.MinkowskiEngine._window import MinkowskiModuleBase, Targets, WindowLayer
from voxelops.sparse.status import nan_after_fault


class _Pooling(WindowLayer):
    _pools = True
    pooling_mode = PoolingMode.LOCAL_SUM_POOLING

    def __init__(
        self,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        kernel_generator: KernelGenerator | None = None,
        dimension: int | None = None,
    ) -> None:
        super().__init__()
        self._configure((kernel_size, stride, dilation), kernel_generator, False, dimension)

    def forward(self, input: SparseTensor, coordinates: Targets = None) -> SparseTensor:
        map, key = self._mapped(input, coordinates)
        pool = sparse_sum_pool, sparse_avg_pool, sparse_max_pool
        return input._like(pool[self.pooling_mode.value % 3](input.F, map), key)


class MinkowskiSumPooling(_Pooling):
    """The sum of each window's sites."""


class MinkowskiAvgPooling(_Pooling):
    """The mean of each window's sites."""

    pooling_mode = PoolingMode.LOCAL_AVG_POOLING


class MinkowskiMaxPooling(_Pooling):
    """The maximum of each window's sites."""

    pooling_mode = PoolingMode.LOCAL_MAX_POOLING


class MinkowskiPoolingTranspose(_Pooling):
    """Each finer site gets the sum of the coarser ones whose windows hold it."""

    is_transpose = True

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes,
        dilation: Sizes = 1,
        kernel_generator: KernelGenerator | None = None,
        expand_coordinates: bool = False,
        dimension: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, dilation, kernel_generator, dimension)
        self.expand_coordinates = expand_coordinates


class MinkowskiGlobalPooling(MinkowskiModuleBase):
    """Each batch element's mean, or the reduction that `mode` names, at the origin."""

    pooling_mode = PoolingMode.GLOBAL_AVG_POOLING_DEFAULT

    def __init__(self, mode: PoolingMode | None = None) -> None:
        super().__init__()
        if mode is not None:
            self.pooling_mode = PoolingMode(mode)

    def forward(self, input: Rows) -> SparseTensor:
        manager = checked_rows(input, Rows)._manager
        key, reduce = manager.origin(), ("sum", "mean", "max")[self.pooling_mode.value % 3]
        features = scatter(input.F, input.batch_indices(), manager.size(key), reduce, check=False)
        features = nan_after_fault(features, input.status)
        return SparseTensor(features, coordinate_map_key=key, coordinate_manager=manager)


class MinkowskiGlobalAvgPooling(MinkowskiGlobalPooling):
    """Each batch element's mean, at the origin."""


class MinkowskiGlobalSumPooling(MinkowskiGlobalPooling):
    """Each batch element's sum, at the origin."""

    pooling_mode = PoolingMode.GLOBAL_SUM_POOLING_DEFAULT


class MinkowskiGlobalMaxPooling(MinkowskiGlobalPooling):
    """Each batch element's maximum, at the origin."""

    pooling_mode = PoolingMode.GLOBAL_MAX_POOLING_DEFAULT

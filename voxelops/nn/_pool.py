"""Sparse pooling layers. Only active inputs take part."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from voxelops._ops.maps import Geometry, KernelMap, Sizes, geometry
from voxelops._ops.pool import sparse_avg_pool, sparse_max_pool
from voxelops._ops.scatter import gather, scatter
from voxelops._runtime import checks
from voxelops.nn._window import given_sites, input_sites, output, slide
from voxelops.sparse import Coordinates, SparseModule, SparseTensor, grids, links
from voxelops.sparse.coordinates import Parent
from voxelops.sparse.features import checked_rows
from voxelops.sparse.status import nan_after_fault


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
        window = Geometry("regular", *sizes).ceiled(self.ceil_mode)
        return slide(self, x, input_sites(self, x, self.ndim), window, self._pool, sites)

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

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    voxelops.nn.SparseUpsample(2)(x).dense()  # [1, 4, 16, 16, 16]
    ```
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
        inputs = input_sites(self, x)
        factors = checks.integers("scale_factor", self.scale_factor, len(inputs.shape), 1)
        window = geometry(len(factors), "transposed", factors, factors)
        # A kernel map would have an entry for each output and each offset, all but one of them -1.
        if sites is None:
            outputs, rows = _covered(inputs, window)
        else:
            outputs = given_sites(inputs, window, sites)
            outputs.valid_cells()
            fine = outputs.rows()
            rows = inputs.find(fine // grids.vector(fine, [1, *factors]))
        links.note(rows, [inputs], outputs if sites is None else None, window)
        features = gather(checked_rows(x._features, inputs.cells), rows, check=False)
        return output(self, x, features, outputs)

    def extra_repr(self) -> str:
        return f"scale_factor={self.scale_factor}"


def _covered(inputs: Coordinates, window: Geometry) -> tuple[Coordinates, Tensor]:
    """The sorted sites that the inputs cover on the finer grid, and each one's input."""
    cells, factors = inputs.valid_cells(), window.stride
    steps = [torch.arange(n, dtype=torch.int32, device=cells.device) for n in (1, *factors)]
    offsets = torch.stack(torch.meshgrid(steps, indexing="ij"), -1).flatten(0, -2)
    origin, shape = inputs.box_after(window)
    # Padding keeps its batch index of -1, and so reaches no output.
    fine = (cells[:, None] * grids.vector(cells, [1, *factors]) + offsets).flatten(0, 1)
    unsorted = inputs.replace(
        cells=fine,
        shape=shape,
        origin=origin,
        frame=inputs.frame.after(window),
        parent=Parent(inputs, window) if max(factors) > 1 else inputs.parent,
        checked=True,
    )
    map, outputs = unsorted.slide(geometry(len(shape), "regular", 1))
    return outputs.replace(cells=outputs.cells), map._table[:, 0] // offsets.shape[0]


class _GlobalPool(SparseModule):
    _reduce: ClassVar[str]

    def forward(self, x: SparseTensor) -> Tensor:
        sites = input_sites(self, x)
        pooled = scatter(x._features, sites.batch(), sites.batch_size, self._reduce, check=False)
        return nan_after_fault(pooled, sites.status)


class SparseGlobalMaxPool(_GlobalPool):
    """Each sample's maximum as [batch_size, C], or zeros for a sample without sites."""

    _reduce = "max"


class SparseGlobalAvgPool(_GlobalPool):
    """Each sample's mean as [batch_size, C], or zeros for a sample without sites."""

    _reduce = "mean"

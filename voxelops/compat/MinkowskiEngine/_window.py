"""What convolution and pooling share: a kernel, and the rules for their output sites."""

from typing import Any

import torch
from torch import Tensor

from voxelops._ops.maps import KernelMap, Sizes
from voxelops._runtime.operators import untraced
from voxelops.compat.MinkowskiEngine._kernel import KernelGenerator
from voxelops.compat.MinkowskiEngine._manager import CoordinateMapKey
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor
from voxelops.sparse import SparseModule
from voxelops.sparse.modules import checked_input
from voxelops.sparse.scaled import finer_stride, reaching

Targets = Tensor | CoordinateMapKey | SparseTensor | None


class MinkowskiModuleBase(SparseModule):
    """The base of the layers."""


class MinkowskiNetwork(torch.nn.Module):
    """A base for networks that knows their number of axes."""

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


class WindowLayer(MinkowskiModuleBase):
    is_transpose = False
    _pools = False

    def _configure(
        self, sizes: tuple[Sizes, ...], given: KernelGenerator | None, expand: bool, dimension: Any
    ) -> None:
        """`sizes` are the kernel size, the stride and the dilation."""
        kernel_size, stride, dilation = sizes
        self.kernel_generator = given or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        self.dimension, self.expand_coordinates = self.kernel_generator.dimension, expand

    def _checked(self, x: SparseTensor) -> SparseTensor:
        if self.dimension != checked_input(x, SparseTensor, self).D:
            raise ValueError(f"the input must have {self.dimension} spatial axes, got {x.D}")
        return x

    @untraced
    def _mapped(self, x: SparseTensor, targets: Targets) -> tuple[KernelMap, CoordinateMapKey]:
        key = self._outputs(self._checked(x), targets)
        outputs = x._manager._sites(key)
        return self.kernel_generator._map(x._sites, outputs, self.is_transpose, self._pools), key

    def _outputs(self, x: SparseTensor, targets: Targets) -> CoordinateMapKey:
        manager, stride = x._manager, self.kernel_generator.kernel_stride
        if isinstance(targets, SparseTensor):
            if targets._manager is not manager:
                raise ValueError("coordinates must share the input's coordinate_manager")
            return targets._key
        if isinstance(targets, CoordinateMapKey):
            return targets
        if self.is_transpose:
            steps = list(finer_stride(tuple(x.tensor_stride), tuple(stride)))
        else:
            steps = [a * b for a, b in zip(x.tensor_stride, stride, strict=True)]
        if targets is not None:
            return manager._insert(targets, steps)[0]
        if self.expand_coordinates:
            return self._reached(x)
        if not self.is_transpose:
            return manager.stride(x._key, stride)
        known = CoordinateMapKey(steps)
        return known if known in manager._levels else self._reached(x)

    def _reached(self, x: SparseTensor) -> CoordinateMapKey:
        """The key of new sites: each input plus each of the kernel's offsets."""
        kernel, manager = self.kernel_generator, x._manager
        window = kernel._window(self._pools)
        sites = manager._slide(x._key, window.opposite() if self.is_transpose else reaching(window))
        if kernel._is_cross(self._pools):
            table = kernel._map(x._sites, sites, self.is_transpose, self._pools)._table
            sites = sites.subset(sites.kept_rows((table >= 0).any(1)))
        return manager._add(sites)

    def extra_repr(self) -> str:
        sizes = self.kernel_generator
        return (
            f"kernel_size={sizes.kernel_size}, stride={sizes.kernel_stride}, "
            f"dilation={sizes.kernel_dilation}"
        )

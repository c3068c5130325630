"""What convolution and pooling share: a kernel, and the rules for their output sites."""

import enum
import math
from typing import Any

import torch
from torch import Tensor

from voxelops._ops.maps import Geometry, KernelMap, Sizes, geometry
from voxelops._runtime import checks
from voxelops._runtime.operators import untraced
from voxelops.compat.MinkowskiEngine._manager import CoordinateMapKey, named
from voxelops.compat.MinkowskiEngine._tensors import SparseTensor
from voxelops.sparse import SparseModule
from voxelops.sparse.coordinates import reversed_map
from voxelops.sparse.modules import checked_input
from voxelops.sparse.scaled import finer_stride, map_between, reaching

Targets = Tensor | CoordinateMapKey | SparseTensor | None


@named
class RegionType(enum.Enum):
    """A kernel's shape. Only `HYPER_CUBE` is supported."""

    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


@named
class MinkowskiModuleBase(SparseModule):
    """The base of the layers."""


@named
class MinkowskiNetwork(torch.nn.Module):
    """A base for networks that knows their number of axes."""

    def __init__(self, D: int) -> None:
        super().__init__()
        self.D = D


@named
class KernelGenerator:
    """A kernel's sizes. An odd size is centred, and an even one starts at the site."""

    def __init__(
        self,
        kernel_size: Sizes = -1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        is_transpose: bool = False,
        region_type: RegionType = RegionType.HYPER_CUBE,
        region_offsets: Tensor | None = None,
        expand_coordinates: bool = False,
        axis_types: Any = None,
        dimension: Any = -1,
    ) -> None:
        if region_type is not RegionType.HYPER_CUBE:
            raise ValueError(f"region_type must be RegionType.HYPER_CUBE, got {region_type}")
        self.dimension = checks.integer("dimension", dimension, 1, 4)
        window = geometry(self.dimension, "regular", kernel_size, stride, 0, dilation)
        self.kernel_size, self.kernel_stride = list(window.kernel_size), list(window.stride)
        self.kernel_dilation = list(window.dilation)
        self.kernel_volume = math.prod(self.kernel_size)
        self.region_type, self.expand_coordinates = region_type, expand_coordinates


class WindowLayer(MinkowskiModuleBase):
    is_transpose = False

    def _configure(
        self, sizes: tuple[Sizes, ...], given: KernelGenerator | None, expand: bool, dimension: Any
    ) -> None:
        """`sizes` are the kernel size, the stride and the dilation."""
        kernel_size, stride, dilation = sizes
        self.kernel_generator = given or KernelGenerator(
            kernel_size, stride, dilation, dimension=dimension
        )
        self.dimension, self.expand_coordinates = self.kernel_generator.dimension, expand

    def _window(self) -> Geometry:
        """With its axes reversed, like the manager's sites."""
        sizes = self.kernel_generator
        size, dilation = tuple(sizes.kernel_size[::-1]), tuple(sizes.kernel_dilation[::-1])
        padding = tuple(k // 2 * d if k % 2 else 0 for k, d in zip(size, dilation, strict=True))
        stride = tuple(sizes.kernel_stride[::-1])
        return Geometry("regular", size, stride, padding, dilation, (0,) * len(size))

    def _checked(self, x: SparseTensor) -> SparseTensor:
        if self.dimension != checked_input(x, SparseTensor, self).D:
            raise ValueError(f"the input must have {self.dimension} spatial axes, got {x.D}")
        return x

    @untraced
    def _mapped(self, x: SparseTensor, targets: Targets) -> tuple[KernelMap, CoordinateMapKey]:
        key = self._outputs(self._checked(x), targets)
        inputs, outputs = x._sites, x._manager._sites(key)
        if self.is_transpose:
            return reversed_map(map_between(outputs, inputs, self._window())), key
        return map_between(inputs, outputs, self._window()), key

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
        if not self.is_transpose:
            if self.expand_coordinates:
                return manager._add(manager._slide(x._key, reaching(self._window())))
            return manager.stride(x._key, stride)
        known = CoordinateMapKey(steps)
        if known in manager._levels and not self.expand_coordinates:
            return known
        return manager._add(manager._slide(x._key, self._window().opposite()))

    def extra_repr(self) -> str:
        sizes = self.kernel_generator
        return (
            f"kernel_size={sizes.kernel_size}, stride={sizes.kernel_stride}, "
            f"dilation={sizes.kernel_dilation}"
        )

"""What spconv's convolution and pooling layers share: a window, a key and a voxel count."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from voxelops import KernelMap
from voxelops.compat._core import (
    Geometry,
    Sizes,
    Step,
    build_map,
    checked_coords,
    checked_input,
    checked_shape,
    geometry,
    promise_rows,
)
from voxelops.compat.spconv.core import ConvAlgo
from voxelops.compat.spconv.pytorch.core import IndiceData, SparseConvTensor, distinct, spread
from voxelops.compat.spconv.pytorch.modules import SparseModule

_COUNT = "max_num_voxels_during_training"


def spconv_geometry(
    ndim: int, subm: bool, transposed: bool, kernel: Sizes, stride: Sizes, *sizes: Sizes
) -> Geometry:
    """`sizes` are padding, dilation and output padding."""
    padding, dilation, output_padding = sizes
    if subm:
        return geometry(ndim, "submanifold", kernel, dilation=dilation)
    if not transposed:
        return geometry(ndim, "regular", kernel, stride, padding, dilation)
    window = geometry(ndim, "transposed", kernel, stride, padding, dilation, output_padding)
    # spconv's output size ignores the dilation.
    axes = zip(window.output_padding, window.kernel_size, window.dilation, strict=True)
    return window._replace(output_padding=tuple(e - (k - 1) * (d - 1) for e, k, d in axes))


def spconv_map(
    indices: Tensor, batch_size: int, shape: Any, subm: bool, transposed: bool, *sizes: Sizes
) -> KernelMap:
    """`sizes` are the kernel's, then stride, padding, dilation and output padding."""
    shape = checked_shape(shape)
    window = spconv_geometry(len(shape), subm, transposed, *sizes)
    coords = checked_coords(indices, len(shape)).clone()
    return build_map(coords, shape, int(batch_size), window, True)[0]


class WindowLayer(SparseModule):
    ndim: int
    subm: bool
    indice_key: str | None
    _window: Geometry

    def _configure(self, algo: ConvAlgo | None, record_voxel_count: bool) -> None:
        self.algo = algo or ConvAlgo.MaskImplicitGemm
        self.record_voxel_count = record_voxel_count
        if record_voxel_count:
            self.register_buffer(_COUNT, torch.zeros(1, dtype=torch.int32))
            self.register_load_state_dict_pre_hook(_count_is_optional)  # type: ignore[no-untyped-call]

    def get_max_num_voxels(self) -> Tensor | None:
        return self._buffers.get(_COUNT)

    def _slide(
        self, x: SparseConvTensor, apply: Callable[[Tensor, KernelMap], Tensor], merge: str = "sum"
    ) -> SparseConvTensor:
        given = before = checked_input(x, self, self.ndim)._current_sites()
        if not given.checked:
            x = distinct(x._moved(x.features, given), self._window, merge)
            before = x._current_sites()
        map, after = before.mapped(self._window)
        features = promise_rows(self, apply(x.features, map))
        out = spread(x, features, given) if self.subm else x._moved(features, after)
        if self.indice_key is not None:
            data = IndiceData(Step(map, before, after), self._window, given)
            out.indice_dict = {**x.indice_dict, self.indice_key: data}
        if (count := self.get_max_num_voxels()) is not None:
            count.clamp_(min=features.shape[0])
        return out


def _count_is_optional(_: Any, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    state.setdefault(prefix + _COUNT, torch.zeros(1, dtype=torch.int32))

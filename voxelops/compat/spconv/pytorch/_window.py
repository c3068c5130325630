"""What spconv's convolution and pooling layers share: a window, a key and a voxel count."""

from typing import Any

import torch
from torch import Tensor

from voxelops import KernelMap, nn, sparse_max_pool
from voxelops._ops.maps import (
    Geometry,
    Sizes,
    build_map,
    checked_coords,
    checked_shape,
    geometry,
    identity_map,
)
from voxelops.compat.spconv.core import ConvAlgo
from voxelops.compat.spconv.pytorch.core import (
    IndiceData,
    SparseConvTensor,
    _tolerating,
    expand_nd,
)
from voxelops.nn._window import input_sites, output
from voxelops.sparse import SparseConvBase, SparseModule
from voxelops.sparse.conv import Convolve
from voxelops.sparse.coordinates import require_same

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


def max_from_zero(features: Tensor, map: KernelMap) -> Tensor:
    return sparse_max_pool(features, map, from_zero=True, all_ties=True)


class WindowLayer(SparseModule):
    """It needs only the attributes that spconv's and mmcv's own layers have."""

    ndim: int
    subm: bool
    indice_key: str | None = None
    transposed = False
    output_padding: Any = 0

    def _set_sizes(
        self,
        ndim: int,
        subm: bool,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
    ) -> None:
        sizes = kernel_size, stride, padding, dilation
        spconv_geometry(ndim, subm, self.transposed, *sizes, self.output_padding)
        self.ndim, self.subm = ndim, subm
        self.kernel_size, self.stride, self.padding, self.dilation = (
            expand_nd(ndim, size) for size in sizes
        )

    def _configure(self, algo: ConvAlgo | None, record_voxel_count: bool) -> None:
        self.algo = algo or ConvAlgo.MaskImplicitGemm
        self.record_voxel_count = record_voxel_count
        if record_voxel_count:
            self.register_buffer(_COUNT, torch.zeros(1, dtype=torch.int32))
            self.register_load_state_dict_pre_hook(_count_is_optional)  # type: ignore[no-untyped-call]

    def get_max_num_voxels(self) -> Tensor | None:
        return self._buffers.get(_COUNT)

    def _geometry(self, known: IndiceData | None) -> Geometry:
        """`known` is what an earlier layer left under this one's key."""
        kernel, dilation, zeros = tuple(self.kernel_size), tuple(self.dilation), (0,) * self.ndim
        if self.transposed:
            sizes = self.stride, self.padding, dilation, self.output_padding
            return spconv_geometry(self.ndim, self.subm, True, kernel, *sizes)
        if not self.subm:
            return Geometry(
                "regular", kernel, tuple(self.stride), tuple(self.padding), dilation, zeros
            )
        window = Geometry("submanifold", kernel, (1,) * self.ndim, zeros, dilation, zeros)
        if known is not None and known.is_subm and known.window != window:
            raise ValueError(
                f"layers with indice_key {self.indice_key!r} must have one kernel, got size "
                f"{known.ksize} and dilation {known.dilation}, then {kernel} and {dilation}"
            )
        return window

    def _keyed(self, indice_dict: dict[str, IndiceData], data: IndiceData) -> dict[Any, IndiceData]:
        """The result's `indice_dict`."""
        return {**indice_dict, self.indice_key: data}

    def _slide(self, x: SparseConvTensor, apply: Convolve, merge: str = "sum") -> SparseConvTensor:
        inputs, key = input_sites(self, x, self.ndim), self.indice_key
        known = None if key is None else x.indice_dict.get(key)
        window = self._geometry(known)
        if inputs.checked:
            map, outputs = inputs.slide(window)
        else:
            map, outputs = _tolerating(inputs, lambda sites: sites.slide(window))
        features = apply(inputs.merged_rows(x._features, merge), map)
        if inputs.merged is not None and window.kind == "submanifold":
            features = inputs.spread_rows(features)
            merged, outputs = inputs.merged._replace(sites=outputs), inputs.replace()
            outputs.merged = merged
        out = output(self, x, features, outputs)
        if key is not None and (known is None or known.outputs is not outputs):
            out.indice_dict = self._keyed(x.indice_dict, IndiceData(outputs, window, inputs))
        if self._buffers and (count := self.get_max_num_voxels()) is not None:
            live = features.shape[0] if outputs.status is None else (outputs.batch() >= 0).sum()
            count.clamp_(min=live)
        return out


class KeyedConv(WindowLayer, SparseConvBase):
    """spconv's rules for output sites. An inverse layer finds its partner by `indice_key`."""

    takes_sites = False
    conv1x1: bool
    inverse: bool

    def _example(self, features: Tensor, coords: Tensor) -> SparseConvTensor:
        return SparseConvTensor(features, coords[:, : 1 + self.ndim], (32,) * self.ndim, 1)

    def run(self, input: SparseConvTensor, convolve: Convolve) -> SparseConvTensor:
        if not (self.conv1x1 or self.inverse):
            return self._slide(input, convolve)
        sites = input_sites(self, input, self.ndim)
        if self.conv1x1:
            return input._at(
                convolve(input._features, identity_map(sites.cells, sites.shape)), sites
            )
        data = input.find_indice_pair(self.indice_key)
        if data is None or data.is_subm:
            raise ValueError(f"no strided layer with indice_key {self.indice_key!r} came before")
        if list(self.kernel_size) != data.ksize:
            raise ValueError(
                f"kernel_size must be {data.ksize} like the layer to undo, got {self.kernel_size}"
            )
        coarse, fine = data.outputs.to(input.device), data.inputs.to(input.device)
        require_same(
            sites, coarse, "an inverse layer's input must be on the sites of the layer it undoes"
        )
        back = data.window.opposite()
        features = convolve(input._features, _tolerating(fine, lambda to: coarse.onto(back, to)))
        return output(self, input, fine.spread_rows(features), fine.following(sites))

    def extra_repr(self) -> str:
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}, padding={self.padding}, dilation={self.dilation}, "
            f"bias={self.bias is not None}, indice_key={self.indice_key!r}"
        )


class KeywordSequential(nn.SparseSequential):
    def __init__(self, *args: Any, **kwargs: torch.nn.Module) -> None:
        super().__init__(*args)
        for name, module in kwargs.items():
            self.add(module, name)

    def add(self, module: torch.nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"this SparseSequential already has a layer named {name!r}")
        self.add_module(name, module)


def _count_is_optional(_: Any, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    state.setdefault(prefix + _COUNT, torch.zeros(1, dtype=torch.int32))

"""The layers for each number of axes."""

from voxelops.nn._conv import _Conv, _ConvTranspose, _InverseConv, _SubMConv
from voxelops.nn._pool import _AvgPool, _MaxPool


class SubMConv1d(_SubMConv):
    """A submanifold convolution over one axis: it has outputs only at the input's sites.

    The arguments are those of `torch.nn.Conv1d`. The kernel is odd and centred.
    """

    ndim = 1


class SubMConv2d(_SubMConv):
    """A submanifold convolution over two axes: it has outputs only at the input's sites.

    The arguments are those of `torch.nn.Conv2d`. The kernel is odd and centred.
    """

    ndim = 2


class SubMConv3d(_SubMConv):
    """A submanifold convolution over three axes: it has outputs only at the input's sites.

    The arguments are those of `torch.nn.Conv3d`. The kernel is odd and centred.

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    voxelops.nn.SubMConv3d(4, 16, kernel_size=3)(x).features  # [512, 16]
    ```
    """

    ndim = 3


class SubMConv4d(_SubMConv):
    """A submanifold convolution over four axes: it has outputs only at the input's sites.

    The arguments are those of `torch.nn.Conv3d`. The kernel is odd and centred.
    """

    ndim = 4


class SparseConv1d(_Conv):
    """A convolution over one axis, with outputs at every site that an input reaches.

    The arguments and weights are those of `torch.nn.Conv1d`.
    """

    ndim = 1


class SparseConv2d(_Conv):
    """A convolution over two axes, with outputs at every site that an input reaches.

    The arguments and weights are those of `torch.nn.Conv2d`.
    """

    ndim = 2


class SparseConv3d(_Conv):
    """A convolution over three axes, with outputs at every site that an input reaches.

    The arguments and weights are those of `torch.nn.Conv3d`.

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    voxelops.nn.SparseConv3d(4, 16, 3, stride=2, padding=1)(x).dense()  # [1, 16, 4, 4, 4]
    ```
    """

    ndim = 3


class SparseConv4d(_Conv):
    """A convolution over four axes, with outputs at every site that an input reaches.

    The arguments and weights are those of `torch.nn.Conv3d`.
    """

    ndim = 4


class SparseConvTranspose1d(_ConvTranspose):
    """A transposed convolution over one axis, with outputs wherever an input reaches.

    The arguments and weights are those of `torch.nn.ConvTranspose1d`.
    """

    ndim = 1


class SparseConvTranspose2d(_ConvTranspose):
    """A transposed convolution over two axes, with outputs wherever an input reaches.

    The arguments and weights are those of `torch.nn.ConvTranspose2d`.
    """

    ndim = 2


class SparseConvTranspose3d(_ConvTranspose):
    """A transposed convolution over three axes, with outputs wherever an input reaches.

    The arguments and weights are those of `torch.nn.ConvTranspose3d`.

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    voxelops.nn.SparseConvTranspose3d(4, 2, 2, stride=2)(x).dense()  # [1, 2, 16, 16, 16]
    ```
    """

    ndim = 3


class SparseConvTranspose4d(_ConvTranspose):
    """A transposed convolution over four axes, with outputs wherever an input reaches.

    The arguments and weights are those of `torch.nn.ConvTranspose3d`.
    """

    ndim = 4


class SparseInverseConv1d(_InverseConv):
    """A convolution over one axis back to the sites before a strided layer.

    It undoes the latest such layer, and its kernel size must be that layer's.
    """

    ndim = 1


class SparseInverseConv2d(_InverseConv):
    """A convolution over two axes back to the sites before a strided layer.

    It undoes the latest such layer, and its kernel size must be that layer's.
    """

    ndim = 2


class SparseInverseConv3d(_InverseConv):
    """A convolution over three axes back to the sites before a strided layer.

    It undoes the latest such layer, and its kernel size must be that layer's.

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    coarse = voxelops.nn.SparseConv3d(4, 16, 2, stride=2)(x)
    voxelops.nn.SparseInverseConv3d(16, 8, 2)(coarse).features  # [512, 8]
    ```
    """

    ndim = 3


class SparseInverseConv4d(_InverseConv):
    """A convolution over four axes back to the sites before a strided layer.

    It undoes the latest such layer, and its kernel size must be that layer's.
    """

    ndim = 4


class SparseMaxPool1d(_MaxPool):
    """The maximum of each window's active inputs, over one axis.

    The stride defaults to the kernel size.
    """

    ndim = 1


class SparseMaxPool2d(_MaxPool):
    """The maximum of each window's active inputs, over two axes.

    The stride defaults to the kernel size.
    """

    ndim = 2


class SparseMaxPool3d(_MaxPool):
    """The maximum of each window's active inputs, over three axes.

    The stride defaults to the kernel size.

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    voxelops.nn.SparseMaxPool3d(2)(x).dense()  # [1, 4, 4, 4, 4]
    ```
    """

    ndim = 3


class SparseMaxPool4d(_MaxPool):
    """The maximum of each window's active inputs, over four axes.

    The stride defaults to the kernel size.
    """

    ndim = 4


class SparseAvgPool1d(_AvgPool):
    """The mean of each window's active inputs, over one axis.

    The stride defaults to the kernel size.
    """

    ndim = 1


class SparseAvgPool2d(_AvgPool):
    """The mean of each window's active inputs, over two axes.

    The stride defaults to the kernel size.
    """

    ndim = 2


class SparseAvgPool3d(_AvgPool):
    """The mean of each window's active inputs, over three axes.

    The stride defaults to the kernel size.

    ```python
    x = voxelops.SparseTensor.from_dense(torch.rand(1, 4, 8, 8, 8))
    voxelops.nn.SparseAvgPool3d(2)(x).dense()  # [1, 4, 4, 4, 4]
    ```
    """

    ndim = 3


class SparseAvgPool4d(_AvgPool):
    """The mean of each window's active inputs, over four axes.

    The stride defaults to the kernel size.
    """

    ndim = 4

"""The layers for each number of axes."""

from voxelops.nn._conv import _Conv, _ConvTranspose, _InverseConv, _SubMConv
from voxelops.nn._pool import _AvgPool, _MaxPool


class SubMConv1d(_SubMConv):
    ndim = 1


class SubMConv2d(_SubMConv):
    ndim = 2


class SubMConv3d(_SubMConv):
    ndim = 3


class SubMConv4d(_SubMConv):
    ndim = 4


class SparseConv1d(_Conv):
    ndim = 1


class SparseConv2d(_Conv):
    ndim = 2


class SparseConv3d(_Conv):
    ndim = 3


class SparseConv4d(_Conv):
    ndim = 4


class SparseConvTranspose1d(_ConvTranspose):
    ndim = 1


class SparseConvTranspose2d(_ConvTranspose):
    ndim = 2


class SparseConvTranspose3d(_ConvTranspose):
    ndim = 3


class SparseConvTranspose4d(_ConvTranspose):
    ndim = 4


class SparseInverseConv1d(_InverseConv):
    ndim = 1


class SparseInverseConv2d(_InverseConv):
    ndim = 2


class SparseInverseConv3d(_InverseConv):
    ndim = 3


class SparseInverseConv4d(_InverseConv):
    ndim = 4


class SparseMaxPool1d(_MaxPool):
    ndim = 1


class SparseMaxPool2d(_MaxPool):
    ndim = 2


class SparseMaxPool3d(_MaxPool):
    ndim = 3


class SparseMaxPool4d(_MaxPool):
    ndim = 4


class SparseAvgPool1d(_AvgPool):
    ndim = 1


class SparseAvgPool2d(_AvgPool):
    ndim = 2


class SparseAvgPool3d(_AvgPool):
    ndim = 3


class SparseAvgPool4d(_AvgPool):
    ndim = 4

"""The cases of `objects.py` for the MinkowskiEngine and torchsparse drop-ins."""

from functools import partial

import torch

from voxelops.compat import MinkowskiEngine as me
from voxelops.compat import torchsparse
from voxelops.compat.MinkowskiEngine.modules import resnet_block
from voxelops.compat.torchsparse.nn import conv_config


def _minkowski(data, cls=me.SparseTensor):
    return cls(data["features"].clone(), data["coords2"] - torch.IntTensor([0, 3, 2]))


def _torchsparse(data):
    return torchsparse.SparseTensor(data["features"].clone(), data["coords3"].roll(-1, 1))


def _values(result):
    return [result.F.detach(), result.C] if hasattr(result, "F") else result


def _coarse(data):
    return me.MinkowskiAvgPooling(2, 2, dimension=2)(_minkowski(data))


def _with_pooled(data):
    return (x := _minkowski(data)), me.MinkowskiGlobalAvgPooling()(x)


def _layer(cls, *arguments, inputs=lambda data: [_minkowski(data)], **options):
    def use(layer, data):
        return _values(layer.eval()(*inputs(data)))

    return lambda _: cls(*arguments, **options), use


def _minkowski_layers():
    flat, coarse = partial(_layer, dimension=2), lambda data: [_coarse(data)]
    branches = me.MinkowskiTanh(), me.MinkowskiReLU()
    others = {
        "Convolution": flat(me.MinkowskiConvolution, 2, 3, 3, 2, bias=True),
        "ChannelwiseConvolution": flat(me.MinkowskiChannelwiseConvolution, 2, 3),
        "PoolingTranspose": flat(me.MinkowskiPoolingTranspose, 2, 2, inputs=coarse),
        "Linear": _layer(me.MinkowskiLinear, 2, 3),
        "Threshold": _layer(me.MinkowskiThreshold, 0.1, 2.0),
        "Pruning": _layer(
            me.MinkowskiPruning, inputs=lambda d: [_minkowski(d), d["features"][:, 0] > 0]
        ),
        "Union": _layer(me.MinkowskiUnion, inputs=lambda data: [_minkowski(data)] * 2),
        "Interpolation": _layer(
            me.MinkowskiInterpolation, inputs=lambda data: [_coarse(data), data["coords2"] / 1]
        ),
        "ToDenseTensor": _layer(
            me.MinkowskiToDenseTensor, inputs=lambda d: [me.to_sparse(d["weight"])]
        ),
        "ToSparseTensor": _layer(me.MinkowskiToSparseTensor, inputs=lambda data: [data["weight"]]),
        "ModuleBase": (lambda _: me.MinkowskiModuleBase(), lambda *_: []),
        "Network": (lambda _: me.MinkowskiNetwork(2), lambda network, _: network.D),
        "Algorithm": (lambda _: me.MinkowskiAlgorithm(2), lambda value, _: value.name),
    }
    for name in me.__all__:
        cls, kind = getattr(me, name), name.removeprefix("Minkowski")
        if kind == name or not isinstance(cls, type):
            continue
        if kind in others:
            yield name, others[kind]
        elif kind.endswith("Function"):  # it has no state
            yield name, (lambda _, cls=cls: cls(), lambda function, _: function.apply.__qualname__)
        elif kind.endswith("ConvolutionTranspose"):
            yield name, flat(cls, 2, 3, 2, 2, inputs=coarse)
        elif kind.endswith("Pooling") and "Global" not in kind:
            yield name, flat(cls, 2, 2)
        elif kind.startswith("Broadcast"):
            yield name, _layer(cls, inputs=_with_pooled)
        elif kind.startswith("Stack"):
            yield name, _layer(cls, *branches)
        elif kind in ("Softmax", "Softmin", "LogSoftmax"):
            yield name, _layer(cls, 1)
        else:
            yield name, _layer(cls, *[2] * kind.endswith("Norm"))
    yield "BasicBlock", flat(resnet_block.BasicBlock, 2, 2)
    yield "Bottleneck", flat(resnet_block.Bottleneck, 2, 1, downsample=me.MinkowskiLinear(2, 4))


def _minkowski_values():
    for cls in (me.RegionType, me.SparseTensorOperationMode, me.SparseTensorQuantizationMode):
        yield cls.__name__, (lambda _, cls=cls: cls(1), lambda value, _: value.name)
    modes = me.PoolingMode, me.BroadcastMode, me.ConvolutionMode, me.CoordinateMapType
    for cls in (*modes, me.GPUMemoryAllocatorType):
        yield cls.__name__, (lambda _, cls=cls: [*cls][-1], lambda value, _: value.name)
    back = me.MinkowskiPoolingTranspose(2, 2, dimension=2)
    yield from {
        "SparseTensor": (_coarse, lambda x, _: [_values(x), _values(back(x))]),
        "TensorField": (partial(_minkowski, cls=me.TensorField), lambda x, _: _values(x.sparse(2))),
        "CoordinateManager": (
            lambda data: _coarse(data).coordinate_manager,
            lambda manager, _: manager.get_coordinates(2),
        ),
        "CoordinateMapKey": (lambda _: me.CoordinateMapKey([2, 4], "a"), lambda k, _: k.get_key()),
        "KernelGenerator": (
            lambda _: me.KernelGenerator(3, 2, dimension=2),
            lambda sizes, d: _values(me.MinkowskiSumPooling(kernel_generator=sizes)(_minkowski(d))),
        ),
        "SparseCollation": (
            lambda _: me.utils.SparseCollation(99),
            lambda collate, data: list(collate([(data["points"], data["points"])])),
        ),
    }.items()


def _torchsparse_cases():
    layers = {"Conv3d": (2, 3, 2, 2), "BatchNorm": (2,), "GroupNorm": (1, 2), "LeakyReLU": (0.3,)}
    layers |= {"ReLU": (), "GlobalAvgPool": (), "GlobalMaxPool": (), "SparseCrop": ((1, 1, 0),)}
    layers |= {"InstanceNorm": (14,), "SiLU": ()}
    yield "Dataflow", (lambda _: [*conv_config.Dataflow][-1], lambda value, _: value.name)
    for name, arguments in layers.items():
        cls = getattr(torchsparse.nn, name)
        yield name, _layer(cls, *arguments, inputs=lambda data: [_torchsparse(data)])
    yield "SparseTensor", (_torchsparse, lambda x, _: _values(x + x))
    yield (
        "PointTensor",
        (lambda d: torchsparse.PointTensor(d["points"], d["points"]), lambda x, _: _values(x + x)),
    )


CASES = {f"ME.{name}": case for name, case in (*_minkowski_layers(), *_minkowski_values())}
CASES |= {f"torchsparse.{name}": case for name, case in _torchsparse_cases()}

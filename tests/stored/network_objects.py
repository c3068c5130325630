"""The cases of `objects.py` for whole networks: frozen ones, and the tensors in their middle."""

from functools import partial

import torch

import voxelops as vx
import voxelops.compat.spconv as spconv1
import voxelops.compat.spconv.pytorch as spconv
from voxelops import nn
from voxelops.compat import MinkowskiEngine as me
from voxelops.compat import torchsparse
from voxelops.compat.MinkowskiEngine.modules.resnet_block import BasicBlock

SHAPE = (4, 6, 4)
WIDTH = 8  # the least that int8 takes
_CAPACITY = {"capacity": 16, "batch_size": 2}


def _rows(data):
    return torch.cat([(data["features"] * k).sin() for k in range(1, 5)], 1), data[
        "coords3"
    ].clone()


def _native(data):
    return vx.SparseTensor(*_rows(data), SHAPE, 2)


def _padded(data, capacity=(16, 8)):
    features, coords = _rows(data)
    coords[-3:] = -1
    return vx.SparseTensor(features, coords, SHAPE, 2, capacity=capacity)


def _spconv(data, **options):
    return spconv.SparseConvTensor(*_rows(data), SHAPE, 2, **options)


def _minkowski(data, **options):
    features, coords = _rows(data)
    return me.SparseTensor(features, coords - torch.IntTensor([0, 1, 3, 2]), **options)


def _torchsparse(data, **options):
    features, coords = _rows(data)
    x = torchsparse.SparseTensor(features, coords.roll(-1, 1), **options)
    x.cmaps[x.s] = x.C
    return x


def _torchsparse2(data):
    return torchsparse.SparseTensor(*_rows(data), 1, (2, *SHAPE), version="2.1")


def _from_points(data):
    return vx.SparseTensor.from_points(data["points"] - 1, 0.6, data["points"].repeat(1, 2))[0]


def _values(x):
    if hasattr(x, "F"):
        return [x.F.detach(), x.C]
    if isinstance(x, spconv.SparseConvTensor):
        return [x.features.detach(), x.indices]
    if x.spatial_shape is None:
        return [x.features.detach(), x.coords, x.centers(), list(x.stride)]
    if x.overflow:
        # Its own `dense()` is NaN, so this reads the rows that were kept.
        kept = vx.SparseTensor(x.features, x.coords, x.spatial_shape, x.batch_size, capacity=1)
        return [x.coords, kept.dense().detach()]
    return [x.coords, x.trimmed().features.detach(), x.dense().detach()]


class UNet(torch.nn.Module):
    """Its pickles name this class, so it stays here."""

    def __init__(self, down, up, head, cat):
        super().__init__()
        self.down, self.up, self.head, self.cat = down, up, head, cat

    def forward(self, x):
        return self.head(self.cat([self.up(self.down(x)), x]))


def _cat_minkowski(tensors):
    return me.cat(*tensors)


def _norm(cls=torch.nn.BatchNorm1d):
    norm = cls(WIDTH)
    for values in norm.state_dict().values():
        if values.is_floating_point():
            values.uniform_(0.5, 1)
    return norm


def _gridded(library):
    a, b = ({} if library is nn else {"indice_key": key} for key in "ab")
    down = library.SparseSequential(
        *(library.SparseConv3d(WIDTH, WIDTH, 2, 2, **a), _norm(), torch.nn.ReLU()),
        nn.Residual(library.SubMConv3d(WIDTH, WIDTH, (1, 3, 1))),
        library.SparseConv3d(WIDTH, WIDTH, (2, 1, 2), 2, bias=False, **b),
    )
    up = library.SparseSequential(
        *(library.SparseInverseConv3d(WIDTH, WIDTH, (2, 1, 2), **b), torch.nn.LeakyReLU(0.2)),
        library.SparseInverseConv3d(WIDTH, 2, 2, **a),
    )
    cat = vx.cat if library is nn else spconv.JoinTable()
    return UNet(down, up, library.SubMConv3d(WIDTH + 2, 2, 1), cat).eval()


def _minkowski_unet():
    conv = partial(me.MinkowskiConvolution, dimension=3)
    back = partial(me.MinkowskiConvolutionTranspose, dimension=3)
    down = conv(WIDTH, WIDTH, 2, 2), _norm(me.MinkowskiBatchNorm), me.MinkowskiReLU()
    down += BasicBlock(WIDTH, WIDTH, dimension=3), me.MinkowskiMaxPooling(2, 2, dimension=3)
    up = back(WIDTH, WIDTH, 2, 2), back(WIDTH, 2, 2, 2, bias=True)
    parts = torch.nn.Sequential(*down), torch.nn.Sequential(*up)
    return UNet(*parts, conv(WIDTH + 2, 2, 1), _cat_minkowski).eval()


def _torchsparse_unet():
    layers = torchsparse.nn
    conv = partial(layers.Conv3d, kernel_size=2, stride=2)
    down = conv(WIDTH, WIDTH), _norm(layers.BatchNorm), layers.ReLU(), conv(WIDTH, WIDTH)
    up = conv(WIDTH, WIDTH, transposed=True), conv(WIDTH, 2, bias=True, transposed=True)
    parts = torch.nn.Sequential(*down), torch.nn.Sequential(*up)
    return UNet(*parts, layers.Conv3d(WIDTH + 2, 2, 1), torchsparse.cat).eval()


def _torchsparse2_unet():
    torchsparse.use("2.1")
    try:
        return _torchsparse_unet()
    finally:
        torchsparse.use("1.4")


# How each library's U-Net is made, and its input.
LIBRARIES = {
    "nn": (partial(_gridded, nn), _native),
    "padded": (partial(_gridded, nn), _padded),
    "spconv": (partial(_gridded, spconv), _spconv),
    "ME": (_minkowski_unet, _minkowski),
    "torchsparse": (_torchsparse_unet, _torchsparse),
    "unbounded": (partial(_gridded, nn), _from_points),
    "spconv1": (partial(_gridded, spconv1), _spconv),
    "torchsparse2": (_torchsparse2_unet, _torchsparse2),
}


def _midway(make_model, make_input, change=lambda x: x):
    """The model, its input, and the tensor at its bottom, which goes up and joins the input."""

    @torch.no_grad()
    def make(data):
        model, x = make_model(), make_input(data)
        return model, x, change(model.down(x))

    def use(stored, _):
        model, x, bottom = stored
        top = model.up(bottom)
        return [_values(t) for t in (bottom, bottom + bottom, top, model.head(model.cat([top, x])))]

    return make, use


def _copies(make_model, make_input):
    def use(model, data):
        return _values(model(make_input(data)))

    yield "frozen", (lambda _: vx.freeze(make_model()), use)
    yield "int8", (lambda data: vx.quantize(make_model(), [make_input(data)]), use)


def _stepped(forward, back):
    """A tensor after the layer that `forward` makes, and the layer that undoes it."""
    return (
        lambda data: (forward()(_native(data)), back()),
        lambda stored, _: [_values(stored[0]), _values(stored[1](stored[0]))],
    )


def _field(data):
    """A field, and the voxels that must find their way back to it."""
    features, coords = _rows(data)
    field = me.TensorField(features, coords * torch.tensor([1, 0.6, 0.4, 0.7]))
    return field, field.sparse()


def _pruned_minkowski(data):
    x = me.MinkowskiAvgPooling(2, 2, dimension=3)(_minkowski(data))
    grow = me.MinkowskiGenerativeConvolutionTranspose(WIDTH, 2, 2, 2, dimension=3)
    with torch.no_grad():
        x = grow(x)
    return me.MinkowskiPruning()(x, torch.arange(len(x.F)) % 3 > 0)


def _use_minkowski(x, _):
    return [_values(x), _values(me.MinkowskiSumPooling(3, 2, dimension=3)(x))]


def _cross(_):
    kernel = me.KernelGenerator(3, region_type=me.RegionType.HYPER_CROSS, dimension=3)
    return me.MinkowskiConvolution(WIDTH, 2, kernel_generator=kernel, dimension=3)


def _overflowed(data):
    points = data["points"].repeat(1, 2)
    return vx.voxelize(points, vx.VoxelGrid.around(points, 1.0, 4), 2, 6, reduce="mean", pad=True)


def _use_overflowed(voxels, _):
    x = vx.SparseTensor(voxels[0], voxels[1], (4, 4, 4), 1, capacity=6)
    return [*voxels, x.overflow, nn.SparseMaxPool3d(2).eval()(x).overflow]


def _int8_layer(data):
    return vx.quantize(nn.SubMConv3d(WIDTH, 2, 3), [_native(data)])


def _use_with_nan(layer, data):
    x = _native(data)
    x.features[0, 0] = torch.nan
    features = layer(x).features
    return [layer.weight.clone(), features.isnan(), features.nan_to_num()]


def _cases():
    for name, parts in LIBRARIES.items():
        yield f"{name}.midway", _midway(*parts)
        if name != "padded":
            yield from ((f"{name}.{kind}", case) for kind, case in _copies(*parts))
    native = LIBRARIES["nn"][0]
    inverse = partial(nn.SparseInverseConv3d, WIDTH, 2)
    yield from {
        "nn.midway-pruned": _midway(native, _native, lambda x: x.prune(x.coords[:, 2] == 0)),
        "nn.midway-frozen": _midway(lambda: vx.freeze(native()), _native),
        "nn.ceil-mode": _stepped(
            partial(nn.SparseMaxPool3d, 3, 3, ceil_mode=True), partial(inverse, 3)
        ),
        "padded.midway-overflowed": _midway(native, partial(_padded, capacity=5)),
        "padded.SparseTensor": (_padded, lambda x, _: _values(nn.SparseAvgPool3d(2).eval()(x))),
        "padded.Voxels": (
            lambda data: vx.voxelize(
                data["points"], vx.VoxelGrid.around(data["points"], 1.0), 2, 50, pad=True
            ),
            lambda voxels, _: list(voxels),
        ),
        "padded.Voxels-overflowed": (_overflowed, _use_overflowed),
        "padded.copies-overflowed": (
            lambda data: [part.clone() for part in _overflowed(data)],
            _use_overflowed,
        ),
        "int8.layer": (_int8_layer, _use_with_nan),
        "int8.weight": (
            lambda data: [(weight := _int8_layer(data).weight), weight.data, weight[1]],
            lambda weights, _: [weight.clone() for weight in weights],
        ),
        "VoxelGrid.around": (
            lambda data: vx.VoxelGrid.around(data["points"][:, :3].double() + 5e6, 0.3, multiple=4),
            lambda grid, data: vx.voxel_coords(data["points"].double() + 5e6, grid),
        ),
        "ME.field-and-voxels": (_field, lambda pair, _: _values(pair[1].slice(pair[0]))),
        "ME.pruned": (_pruned_minkowski, _use_minkowski),
        "ME.cross": (_cross, lambda layer, data: _values(layer(_minkowski(data)))),
        "ME.midway-padded": _midway(_minkowski_unet, partial(_minkowski, **_CAPACITY)),
        "spconv.midway-padded": _midway(LIBRARIES["spconv"][0], partial(_spconv, capacity=16)),
        "torchsparse.midway-padded": _midway(_torchsparse_unet, partial(_torchsparse, **_CAPACITY)),
        "spconv1.pooled": (
            lambda _: spconv1.SparseSequential(
                spconv1.SparseConvTranspose3d(WIDTH, 2, 2, 2), spconv1.SparseMaxPool3d(3, 2)
            ),
            lambda model, data: _values(model(_spconv(data))),
        ),
    }.items()


CASES = dict(_cases())

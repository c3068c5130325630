"""Forward-mode tangents against finite differences. None is ever dropped."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import voxelops as vx
import voxelops.compat.spconv.pytorch as spconv
from tests.support import references
from tests.support.box_references import scene
from tests.support.networks import sparse
from voxelops import nn

ROWS, SHAPE = 20, (6, 5)


def sites(like, seed=0):
    return references.random_sites(np.random.default_rng(seed), SHAPE, ROWS).to(like.device)


def index(like, below=6):
    return torch.arange(ROWS, device=like.device) * 5 % (below + 1) - 1


def convolution(kind, groups, features, weight, bias):
    stride = 1 if kind == "submanifold" else 2
    mapped = vx.kernel_map(sites(features), SHAPE, 3, stride, 1, kind=kind)
    return vx.sparse_conv(features, weight, mapped, bias, groups)


def pooling(op, features):
    return op(features, vx.kernel_map(sites(features), SHAPE, 3, 2, 1))


def tensor(features, library=nn, seed=0):
    return sparse(library, features, sites(features, seed), SHAPE, 2)


def layer(library, features, weight, bias):
    conv, x = library.SparseConv2d(4, 4, 3, 2), tensor(features, library)
    weight = weight if library is nn else weight.movedim(1, -1)
    return torch.func.functional_call(conv, {"weight": weight, "bias": bias}, (x,)).features


def scatter(reduce, src, out=None):
    return vx.scatter(src, index(src), 6, reduce, out=None if out is None else out.clone())


def voxelize(points, **options):
    return vx.voxelize(points, vx.VoxelGrid((1, 1), (-1, -1, 1, 1)), 4, **options).features


def overlaps(op, columns, a, b):
    """The arguments are small moves of boxes that overlap."""
    boxes = (torch.tensor(scene(5, columns, seed, side=3)).to(a) for seed in (0, 1))
    return op(next(boxes) + a / 9, next(boxes) + b / 9)


def splat(mode, points, features):
    return torch.cat(vx.points_to_volumes(points / 3, features, (2, 3, 2), mode=mode), 1)


FEATURES = [(ROWS, 4)]
CONV = [(ROWS, 4), (4, 4, 3, 3), (4,)]
# Each function, and the shapes of its arguments.
SUPPORTED = {
    "submanifold": (partial(convolution, "submanifold", 1), CONV),
    "strided": (partial(convolution, "regular", 1), CONV),
    "transposed": (partial(convolution, "transposed", 1), CONV),
    "grouped": (partial(convolution, "regular", 2), [(ROWS, 4), (6, 2, 3, 3), (6,)]),
    "depthwise": (partial(convolution, "submanifold", 4), [(ROWS, 4), (8, 1, 3, 3), (8,)]),
    "layer": (partial(layer, nn), CONV),
    "drop-in layer": (partial(layer, spconv), CONV),
    "average pool": (partial(pooling, vx.sparse_avg_pool), FEATURES),
    "global average pool": (lambda f: nn.SparseGlobalAvgPool()(tensor(f)), FEATURES),
    "gather": (lambda src: vx.gather(src, index(src), 3.0), FEATURES),
    "scatter sum": (partial(scatter, "sum"), FEATURES),
    "scatter mean": (partial(scatter, "mean"), FEATURES),
    "scatter into out": (partial(scatter, "sum"), [*FEATURES, (6, 4)]),
    "gather_points": (lambda f: vx.gather_points(f, index(f)[None] + 1), [(1, 3, 7)]),
}
OPTIONAL = {
    "max pool": (partial(pooling, vx.sparse_max_pool), FEATURES),
    "drop-in max pool": (lambda f: spconv.SparseMaxPool2d(2)(tensor(f, spconv)).features, FEATURES),
    "global max pool": (lambda f: nn.SparseGlobalMaxPool()(tensor(f)), FEATURES),
    "scatter max": (partial(scatter, "max"), FEATURES),
    "scatter min": (partial(scatter, "min"), FEATURES),
    "dynamic max": (lambda f: vx.dynamic_scatter(f, sites(f) // 3)[0], FEATURES),
    "dynamic mean": (lambda f: vx.dynamic_scatter(f, sites(f) // 3, "mean")[0], FEATURES),
    "sort_by_key": (lambda values: vx.sort_by_key(index(values), values)[1], FEATURES),
    "dense": (lambda f: tensor(f).dense(), FEATURES),
    "union": (lambda f, g: (tensor(f) + tensor(g, seed=1)).features, FEATURES * 2),
    "voxelize": (voxelize, FEATURES),
    "voxel means": (partial(voxelize, reduce="mean"), FEATURES),
    "voxels filled with means": (partial(voxelize, fill="mean"), FEATURES),
    "trilinear splat": (partial(splat, "trilinear"), [(1, ROWS, 3), (1, ROWS, 2)]),
    "nearest splat": (partial(splat, "nearest"), [(1, ROWS, 3), (1, ROWS, 2)]),
    "box_iou": (partial(overlaps, vx.box_iou, 4), [(5, 4)] * 2),
    "box_iou_rotated": (partial(overlaps, vx.box_iou_rotated, 5), [(5, 5)] * 2),
    "box_iou_3d": (partial(overlaps, vx.box_iou_3d, 7), [(5, 7)] * 2),
}


def dual_tensors(function, primals, tangents):
    with forward_ad.dual_level():
        out = function(*map(forward_ad.make_dual, primals, tangents))
        return tuple(forward_ad.unpack_dual(out))


def dual_tensors_without_grad(function, primals, tangents):
    with torch.no_grad():
        return dual_tensors(function, primals, tangents)


def dual_tensors_that_require_grad(function, primals, tangents):
    return dual_tensors(function, [p.clone().requires_grad_() for p in primals], tangents)


MODES = [dual_tensors, dual_tensors_without_grad, dual_tensors_that_require_grad, torch.func.jvp]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", SUPPORTED | OPTIONAL)
def test_tangents(device, name, mode):
    function, shapes = (SUPPORTED | OPTIONAL)[name]
    arguments = [torch.randn(shape, dtype=torch.float64, device=device) for shape in shapes]
    positions = range(len(shapes))
    for chosen in sorted({*((at,) for at in positions), tuple(positions)}):

        def of_chosen(*values, chosen=chosen):
            given = dict(zip(chosen, values, strict=True))
            return function(*(given.get(at, arguments[at]) for at in positions))

        primals = tuple(arguments[at] for at in chosen)
        tangents = tuple(map(torch.randn_like, primals))
        ahead, behind = (
            of_chosen(*(p + step * t for p, t in zip(primals, tangents, strict=True)))
            for step in (1e-6, -1e-6)
        )
        expected = (ahead - behind) / 2e-6
        try:
            result, tangent = mode(of_chosen, primals, tangents)
        except NotImplementedError:
            if name in SUPPORTED:
                raise
            continue
        assert_close(result, of_chosen(*primals))
        tangent = torch.zeros_like(result) if tangent is None else tangent
        assert_close(tangent, expected, rtol=1e-6, atol=1e-7)

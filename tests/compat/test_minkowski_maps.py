"""MinkowskiEngine's cross kernels, its manager's maps and its autograd functions."""

import pytest
import torch
from torch.testing import assert_close

from tests.support import lattices
from voxelops.compat import MinkowskiEngine as ME

CROSS = [(0, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, 2), (0, 0, -2), (0, 0, -1)]


def tensor(device="cpu", stride=1):
    coords, features = lattices.random_rows(ndim=2, stride=stride)
    return ME.SparseTensor(features.to(device).requires_grad_(), coords.to(device), stride)


def cross(stride):
    return ME.KernelGenerator((3, 5), stride, region_type=ME.RegionType.HYPER_CROSS, dimension=2)


@pytest.mark.parametrize("kind", ["same", "strided", "expanding", "generative"])
def test_cross_kernels(device, kind):
    back = kind == "generative"
    x, kernel = tensor(device, 2 if back else 1), cross(2 if back or kind == "strided" else 1)
    if back:
        layer = ME.MinkowskiGenerativeConvolutionTranspose(2, 3, bias=True, kernel_generator=kernel)
    else:
        layer = ME.MinkowskiConvolution(2, 3, -1, 1, 1, True, kernel, kind == "expanding")
    y, inputs = layer.to(device, torch.float64)(x), lattices.table(x.C, x.F)
    sites = lattices.floored(inputs, kernel.kernel_stride)
    if back or kind == "expanding":
        sites = lattices.reached(inputs, CROSS, (1, 1))
    expected = lattices.convolved(inputs, sites, CROSS, layer.kernel, layer.bias, back)
    lattices.assert_same(lattices.table(y.C, y.F), expected, x.F, layer.kernel)


def test_the_managers_maps(device):
    x = tensor(device)
    manager, key = x.coordinate_manager, x.coordinate_map_key
    coarse = manager.stride(key, 2)
    fine_rows, coarse_rows = x.C.tolist(), manager.get_coordinates(coarse).tolist()
    sizes = 2, (3, 5), 1, ME.RegionType.HYPER_CROSS
    pairs = manager.kernel_map(key, coarse, *sizes)
    assert {(k, *pair) for k, rows in pairs.items() for pair in rows.T.tolist()} == {
        (k, fine_rows.index(moved), row)
        for row, site in enumerate(coarse_rows)
        for k, offset in enumerate(CROSS)
        if (moved := list(lattices.moved(site, offset))) in fine_rows
    }
    for k, rows in manager.kernel_map(coarse, key, *sizes, is_transpose=True).items():
        assert sorted(rows.flip(0).T.tolist()) == sorted(pairs[k].T.tolist())
    cells = [coarse_rows.index([b, u // 2 * 2, v // 2 * 2]) for b, u, v in fine_rows]
    assert [rows.tolist() for rows in manager.stride_map(key, coarse)] == [[*range(len(x))], cells]
    (pooled,) = manager.kernel_map(key, coarse, 2, 2, is_pool=True).values()
    assert dict(pooled.T.tolist()) == dict(enumerate(cells))
    batches = [[i for i, row in enumerate(fine_rows) if row[0] == b] for b in (0, 1)]
    for found in (manager.origin_map(key)[1], x._batchwise_row_indices):
        assert [rows.tolist() for rows in found] == batches
    other, union = (
        manager.insert_and_map(x.C + torch.tensor([0, 1, 0]).to(x.C))[0],
        ME.CoordinateMapKey(3),
    )
    for part, rows in zip((key, other), manager.union_map([key, other], union), strict=True):
        assert_close(
            manager.get_coordinates(union)[rows[1]], manager.get_coordinates(part)[rows[0]]
        )


def test_functions_give_their_layers_results_and_set_the_key():
    x, kernel = tensor(), cross(2)
    conv = ME.MinkowskiConvolution(2, 3, kernel_generator=kernel).double()
    mode = ME.PoolingMode
    for layer, function, arguments in (
        (conv, ME.MinkowskiConvolutionFunction, (conv.kernel, kernel, None)),
        (
            ME.MinkowskiMaxPooling(kernel_generator=kernel),
            ME.MinkowskiLocalPoolingFunction,
            (mode.LOCAL_MAX_POOLING, kernel),
        ),
        (
            ME.MinkowskiGlobalSumPooling(),
            ME.MinkowskiGlobalPoolingFunction,
            (mode.GLOBAL_SUM_POOLING_KERNEL,),
        ),
    ):
        key, y = ME.CoordinateMapKey(3), layer(x)
        out = function.apply(x.F, *arguments, x.coordinate_map_key, key, x.coordinate_manager)
        assert_close(out, y.F)
        assert key == y.coordinate_map_key


def test_the_instance_norm_function():
    x = tensor()
    out = ME.MinkowskiInstanceNormFunction.apply(x.F, x.coordinate_key, None, x.coordinate_manager)
    for rows in x.decomposition_permutations:
        variance, mean = torch.var_mean(x.F[rows], 0, correction=0)
        assert_close(out[rows], (x.F[rows] - mean) / (variance + 1e-8).sqrt())


def test_tensors_of_two_managers_fail_as_programs_expect():
    with pytest.raises(AssertionError, match="share their coordinate_manager"):
        tensor() + tensor()

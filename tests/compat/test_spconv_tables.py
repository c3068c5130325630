"""The tables of spconv's implicit GEMM, and its GPU voxel generators."""

import numpy as np
import pytest
import torch

import voxelops.compat.spconv.pytorch as spconv
from tests.compat.comparing import same
from tests.support import references
from voxelops.compat import tensorview
from voxelops.compat.spconv.utils import Point2VoxelGPU3d

SHAPE = [5, 6, 7]


def table(coords, out_coords, kernel, stride):
    rows = {tuple(site): row for row, site in enumerate(coords.tolist())}
    corners = out_coords.numpy() * [1, *[stride] * 3] - [0, *[kernel // 2] * 3]
    steps = np.ndindex(1, *[kernel] * 3)
    return np.int32([[rows.get(tuple(corner + step), -1) for corner in corners] for step in steps])


@pytest.mark.parametrize(
    ("kernel", "stride", "splits"),
    [(3, 1, [2**32 - 1]), (5, 2, [2**32 - 1]), (3, 2, [2**14 - 1, 2**27 - 2**14])],
)
def test_pairs_and_masks(device, kernel, stride, splits):
    coords = references.random_sites(np.random.default_rng(0), SHAPE, 30).int()
    algo = spconv.ConvAlgo.MaskSplitImplicitGemm if splits[1:] else spconv.ConvAlgo.MaskImplicitGemm
    sizes = [[size] * 3 for size in (kernel, stride, kernel // 2, 1, 0)]
    out, counts, forward, back, *masks, bits = spconv.ops.get_indice_pairs_implicit_gemm(
        coords.to(device), 2, SHAPE, algo, *sizes, subm=stride == 1
    )
    expected = table(coords, out.cpu(), kernel, stride)
    reverse, (offsets, rows) = np.full((kernel**3, 30), -1, np.int32), np.nonzero(expected >= 0)
    reverse[offsets, expected[offsets, rows]] = rows
    same(forward, expected)
    same(back, reverse)
    same(counts, np.int32((expected >= 0).sum(1)))
    assert [split.tolist() for split in bits] == [[split] for split in splits]
    for pairs, words, orders in [(expected, *masks[::2]), (reverse, *masks[1::2])][:stride]:
        live = np.pad(pairs.T >= 0, ((0, 0), (0, -len(pairs) % 32)))
        packed = np.packbits(live, 1, "little").copy().view(np.uint32)
        for split, found, order in zip(splits, words, orders, strict=True):
            wanted = np.lexsort((packed & np.uint32(split)).T[::-1])
            same(order, np.int32(wanted))
            same(found, packed[wanted].view(np.int32))

    kind = spconv.SubMConv3d if stride == 1 else spconv.SparseConv3d
    x = spconv.SparseConvTensor(torch.ones(30, 1, device=device), coords.to(device), SHAPE, 2)
    data = kind(1, 1, *sizes[:3], indice_key="key").to(device)(x).indice_dict["key"]
    same(data.pair_fwd, expected)
    same(data.pair_bwd, reverse)
    assert [data.ksize, data.stride, data.padding, data.dilation] == sizes[:4]


def test_point_to_voxel_hash(device):
    points = tensorview.from_numpy(np.float32([[0.5, 0.5, 1.5], [1.5, 0.5, 0.5], [0.25, 0, 1]]))
    generator = Point2VoxelGPU3d([1, 1, 1], [0, 0, 0, 2, 2, 2], 3, 10, 2)
    results = generator.point_to_voxel_hash(points.cuda() if device.type == "cuda" else points)
    voxels, coords, counts = (result.cpu().numpy().tolist() for result in results)
    assert voxels == [[[0.5, 0.5, 1.5], [0.25, 0, 1]], [[1.5, 0.5, 0.5], [0, 0, 0]]]
    assert (coords, counts) == ([[1, 0, 0], [0, 0, 1]], [2, 1])

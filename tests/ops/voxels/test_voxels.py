import copy
import pickle

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import voxelops
from tests.support import internals, references
from tests.support.scans import WORKLOADS
from voxelops import VoxelGrid, voxel_coords, voxelize

CUBE = VoxelGrid((1, 1, 1), (0, 0, 0, 4, 4, 4))


def expected_voxels(clouds, grid, max_points, max_voxels=None, reduce=None, fill="zero"):
    features, coords, counts, point_voxel = [], [], [], []
    for batch, points in enumerate(clouds):
        members, cells, rows = references.voxelize(
            points, grid.voxel_size, grid.point_range, max_points, max_voxels
        )
        point_voxel += np.where(rows < 0, -1, rows + len(counts)).tolist()
        coords += [[batch, *cell] for cell in cells.tolist()]
        counts += map(len, members)
        for kept in (points[indices] for indices in members):
            mean = kept.mean(0, dtype=np.float64)
            padding = [mean if fill == "mean" else 0 * mean] * ((max_points or 0) - len(kept))
            features.append(mean if reduce else [*kept, *padding])
    row = (clouds[0].shape[1],) if reduce else (max_points, clouds[0].shape[1])
    return voxelops.Voxels(
        torch.from_numpy(np.array(features, clouds[0].dtype).reshape(-1, *row)),
        torch.tensor(coords, dtype=torch.int32).reshape(-1, 1 + grid.ndim),
        torch.tensor(counts, dtype=torch.int32),
        torch.tensor(point_voxel, dtype=torch.int64),
    )


def assert_same(actual, expected):
    assert_close(tuple(actual), tuple(expected), rtol=0, atol=0, check_device=False)


@pytest.mark.parametrize("seed", range(24))
def test_matches_numpy(device, seed):
    rng = np.random.default_rng(seed)
    ndim = seed % 4 + 1
    grid = VoxelGrid(rng.uniform(0.3, 1.5, ndim), [*rng.uniform(-3, -1, ndim), *[2.0] * ndim])
    columns, dtype = ndim + rng.integers(0, 6), rng.choice([np.float32, np.float64])
    sizes = rng.choice([0, 1, 40, 700], rng.integers(1, 4))
    clouds = [rng.normal(0, 1.5, (n, columns)).astype(dtype) for n in sizes]
    limits = int(rng.integers(1, 7)), [None, 0, 3, 25][rng.integers(4)]
    options = [{}, {"fill": "mean"}, {"reduce": "mean"}][seed % 3]
    actual = voxelize([torch.tensor(c, device=device) for c in clouds], grid, *limits, **options)
    expected = expected_voxels(clouds, grid, *limits, **options)
    assert_same(actual[1:], expected[1:])
    assert_close(actual.features.cpu(), expected.features, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("wide", [False, True], ids=["32-bit keys", "64-bit keys"])
@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
def test_every_dtype_key_width_and_number_of_axes(device, dtype, wide, ndim):
    rng = np.random.default_rng(ndim)
    side = 2 ** (30 if ndim == 1 else 12 if ndim > 2 else 20) if wide else 4
    grid = VoxelGrid([1] * ndim, [0] * ndim + [side] * ndim)
    clouds = [rng.integers(-2, 9, (90, ndim)).astype(dtype) / 2 for _ in range(3)]
    # Views that begin off a multiple of 16 bytes cannot be read in vectors.
    shifted = torch.tensor(np.append(dtype(0), clouds[0]), device=device)[1:].view(-1, ndim)
    assert_same(voxelize(shifted, grid, 3), expected_voxels(clouds[:1], grid, 3))
    given = [torch.tensor(cloud, device=device) for cloud in clouds]
    for max_points, options in [(3, {}), (3, {"fill": "mean"}), (70, {}), (70, {"reduce": "mean"})]:
        expected = expected_voxels(clouds, grid, max_points, **options)
        assert_same(voxelize(given, grid, max_points, **options), expected)
    cells = voxel_coords(given, grid).cpu()
    kept = expected.point_voxel >= 0
    assert torch.equal(cells[kept], expected.coords[expected.point_voxel[kept]])
    assert (cells[~kept] == -1).all()


@pytest.mark.parametrize("name", WORKLOADS)
def test_scans_match_spconv_bit_for_bit(device, name):
    utils = pytest.importorskip("spconv.pytorch.utils")
    work = WORKLOADS[name]
    grid = list(work.grid.voxel_size), list(work.grid.point_range)
    for max_voxels in (work.max_voxels, 2000):
        peer = utils.PointToVoxel(*grid, work.points.shape[1], max_voxels, work.max_points)
        ours = voxelize(work.points.to(device), work.grid, work.max_points, max_voxels)
        assert_same(
            ours._replace(coords=ours.coords[:, 1:]), peer.generate_voxel_with_id(work.points)
        )


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("n", [90_000, 600_000])
def test_large_clouds_on_several_threads(threads, count, n):
    threads(count)
    points = torch.rand(n, 3) * 44 - 2
    voxels = voxelize(points, VoxelGrid((1, 1, 1), (0, 0, 0, 40, 40, 40)), None, reduce="mean")
    inside = ((points >= 0) & (points < 40)).all(1).numpy()
    cells = points.numpy()[inside].astype(np.int64)
    _, first, inverse = np.unique(cells @ [1, 40, 1600], return_index=True, return_inverse=True)
    rows = first.argsort().argsort()[inverse]
    assert np.array_equal(voxels.point_voxel[inside], rows)
    assert (voxels.point_voxel[~inside] == -1).all()
    assert np.array_equal(voxels.coords[:, 1:], cells[np.sort(first), ::-1])
    means = np.bincount(rows, points.numpy()[inside, 0]) / np.bincount(rows)
    assert np.array_equal(voxels.features[:, 0], means.astype(np.float32))


@pytest.mark.parametrize("voxels", [1, 24])
def test_a_few_crowded_voxels_on_many_threads(threads, voxels):
    threads(32)
    cells = torch.cat([torch.arange(voxels), torch.randint(voxels, (70_000,))])
    result = voxelize(cells[:, None] + 0.5, VoxelGrid((1,), (0, voxels)), 1)
    assert torch.equal(result.point_voxel, cells)


@pytest.mark.parametrize("height", [40, 2**24], ids=["32-bit keys", "64-bit keys"])
@pytest.mark.parametrize("count", [1, 3])
def test_uneven_clouds_share_the_threads(threads, count, height):
    threads(count)
    rng = np.random.default_rng(0)
    clouds = [rng.uniform(-2, 42, (n, 3)).astype("f4") for n in (9000, 0, 31, 16_384, 0, 2047)]
    grid = VoxelGrid((1, 1, 1), (0, 0, 0, 40, 40, height))
    assert_same(voxelize(clouds, grid, 2, 7000), expected_voxels(clouds, grid, 2, 7000))


@pytest.mark.parametrize("columns", [8, 9, 19])
@pytest.mark.parametrize("options", [{"fill": "mean"}, {"reduce": "mean"}], ids=str)
def test_means_of_many_channels(device, columns, options):
    points = np.random.default_rng(0).integers(-1, 5, (300, columns)).astype("f4")
    voxels = voxelize(torch.tensor(points, device=device), CUBE, 2, **options)
    assert_same(voxels, expected_voxels([points], CUBE, 2, **options))


def test_every_instruction_set_quantises_alike(isa):
    work = WORKLOADS["kitti"]
    expected = expected_voxels([work.points.numpy()], work.grid, 5)
    assert_same(voxelize(work.points, work.grid, 5), expected)


def test_mean_of_one_crowded_voxel(device):
    points = torch.rand(70_000, 4) + 2
    voxels = voxelize(points.to(device), CUBE, None, reduce="mean")
    assert voxels.counts.tolist() == [70_000]
    assert_close(voxels.features.cpu(), points.double().mean(0, keepdim=True).float())


@pytest.mark.parametrize(
    ("point", "size", "limits", "shape", "cell"),
    [
        (
            [39.95, 0, 0],
            (0.16, 0.16, 4),
            (-10, -39.68, -3, 40, 39.68, 1),
            (1, 496, 313),
            [0, 0, 248, 312],
        ),
        (
            [76.799995, -16.133558, 5.022423],
            (0.32, 0.32, 10),
            (-76.8, -76.8, -4, 76.8, 76.8, 6),
            (1, 480, 480),
            [-1] * 4,
        ),
        ([4.8, 0.5, 0.5], (1, 1, 1), (0, 0, 0, 4.6, 4, 4), (4, 4, 5), [0, 0, 0, 4]),
    ],
)
def test_cell_rule_at_the_edges(device, point, size, limits, shape, cell):
    grid, points = VoxelGrid(size, limits), torch.tensor([point], device=device)
    assert grid.shape == shape
    assert voxel_coords(points, grid).tolist() == [cell]
    assert voxelize(points, grid, 1).coords.tolist() == ([cell] if cell[0] == 0 else [])


def test_mean_fill_uses_each_voxels_own_points(device):
    points = torch.tensor([[0.5] * 3, [1.5] * 3, [2.5] * 3], device=device)
    assert_close(voxelize(points, CUBE, 3, fill="mean").features, points[:, None].expand(3, 3, 3))


def test_points_that_are_not_finite_are_dropped(device):
    nan, inf = float("nan"), float("inf")
    rows = [[nan, 0.5, 0.5], [inf, 0.5, 0.5], [0.5, -inf, 0.5], [1e30, 0.5, 0.5], [1.5, 1.5, 1.5]]
    points = torch.tensor(rows, device=device)
    assert voxelize(points, CUBE, 2).point_voxel.tolist() == [-1, -1, -1, -1, 0]
    assert voxel_coords([points, points], CUBE)[:, 0].tolist() == [-1] * 4 + [0] + [-1] * 4 + [1]


def test_empty_cloud(device):
    voxels = voxelize(torch.empty(0, 4, device=device), CUBE, 5)
    assert [tuple(t.shape) for t in voxels] == [(0, 5, 4), (0, 4), (0,), (0,)]
    assert voxel_coords(torch.empty(0, 4, device=device), CUBE).shape == (0, 4)


def test_views_arrays_and_half_types():
    points = torch.rand(50, 8) * 4
    expected = voxelize(points[:, ::2].contiguous(), CUBE, 3)
    frozen = points[:, ::2].numpy().copy()
    frozen.flags.writeable = False
    for form in (points[:, ::2], frozen, frozen[::-1].copy()[::-1], frozen.astype(">f4")):
        assert_same(voxelize(form, CUBE, 3), expected)
    for dtype in (torch.float16, torch.bfloat16):
        features = voxelize(points.to(dtype), CUBE, 3).features
        assert_same([features], [voxelize(points.to(dtype).float(), CUBE, 3).features.to(dtype)])


@pytest.mark.parametrize(
    "options", [{}, {"fill": "mean"}, {"reduce": "mean"}, {"reduce": "mean", "max_points": None}]
)
def test_gradients(device, options):
    grid = VoxelGrid((2, 2), (0, 0, 4, 4))
    clouds = [(torch.rand(n, 3).double() * 5).to(device).requires_grad_() for n in (14, 3)]
    options = {"max_points": 2, "max_voxels": 3, **options}
    assert torch.autograd.gradcheck(lambda *c: voxelize(c, grid, **options).features, clouds)


def test_scratch_follows_the_points_and_not_the_grid(device):
    grid = VoxelGrid((0.02, 0.02, 0.02), (-200, -200, -5, 200, 200, 5))
    points = WORKLOADS["kitti"].points
    with internals.scratch_sizes() as sizes:
        voxels = voxelize(points.to(device), grid, 5, fill="mean")
    assert 0 < sum(sizes) / len(points) < 100  # the manual's limit, with keys and slots
    expected = expected_voxels([points.numpy()], grid, 5)
    assert_same(voxels[1:], expected[1:])
    coords = voxels.coords[:1500]
    for kind, stride in (("submanifold", 1), ("regular", 2)):
        mapped = voxelops.kernel_map(coords, grid.shape, 3, stride, 1, kind=kind)
        window = (3,) * 3, (stride,) * 3, (1,) * 3, (1,) * 3
        _, table = references.kernel_map(coords, mapped.out_shape, kind, *window)
        assert np.array_equal(mapped.neighbors.cpu(), table)


def test_one_sync_for_a_whole_batch(count_syncs):
    clouds = [torch.rand(99, 3).cuda()] * 3
    assert count_syncs(lambda: voxelize(clouds, CUBE, 2, 9, fill="mean")) == 1


def test_grid_and_voxels_pickle_and_copy():
    assert pickle.loads(pickle.dumps(CUBE)) == copy.deepcopy(CUBE) == CUBE
    voxels = voxelize(torch.rand(9, 3), CUBE, 2)
    assert_same(pickle.loads(pickle.dumps(voxels)), voxels)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: VoxelGrid((1, 0, 1), (0, 0, 0, 4, 4, 4)),
            ValueError,
            "voxel_size must be positive",
        ),
        (lambda: VoxelGrid((1, 1), (0, 4, 4, 0)), ValueError, "point_range must list lows"),
        (lambda: VoxelGrid((1, 1), (0, 0, 4)), ValueError, "point_range must have 4"),
        (lambda: VoxelGrid((9,), (0, 1)), ValueError, "from 1 to"),
        (lambda: VoxelGrid((1,), (0, float("nan"))), ValueError, "finite"),
        (lambda: VoxelGrid((1e-3,) * 3, (0, 0, 0, 1e4, 1e4, 1e4)), ValueError, "limit is 63"),
        (lambda: VoxelGrid(0.1, (0, 1)), TypeError, "voxel_size must be a sequence"),
        (lambda: voxelize(torch.rand(5, 2), CUBE, 1), ValueError, "at least 3 columns, got 2"),
        (lambda: voxelize(torch.rand(5), CUBE, 1), ValueError, r"shape \[N, C\], got \[5\]"),
        (lambda: voxelize(torch.ones(5, 3).int(), CUBE, 1), TypeError, "got torch.int32"),
        (lambda: voxelize(torch.rand(5, 3), CUBE, 0), ValueError, "max_points must be from 1"),
        (lambda: voxelize(torch.rand(5, 3), CUBE, None), ValueError, "max_points"),
        (lambda: voxelize(torch.rand(5, 3), CUBE, 1, -1), ValueError, "max_voxels"),
        (lambda: voxelize(torch.rand(5, 3), CUBE, 1, reduce="max"), ValueError, "reduce must be"),
        (lambda: voxelize([torch.rand(5, 3), torch.rand(5, 4)], CUBE, 1), ValueError, "agree"),
        (lambda: voxelize([], CUBE, 1), ValueError, "at least one cloud"),
        (lambda: voxelize(torch.rand(1, 3).expand(2**31, 3), CUBE, 1), ValueError, "at most"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()

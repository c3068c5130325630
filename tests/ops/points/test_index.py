"""`PointIndex` gives the functions' results, from one tree that is never stale."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

import voxelops as vx
from tests.support import internals
from tests.support import point_references as brute

assert_same = partial(torch.testing.assert_close, rtol=0, atol=0, equal_nan=True)
N = 400  # fewer are quicker to sort again than to look up, on the CPU


def nearest(points, queries, k=4):
    arrays = (tensor.detach().cpu().numpy() for tensor in (points, queries))
    return brute.best(brute.distances(*arrays), k)[1].tolist()


@pytest.mark.parametrize("kind", list(brute.clouds(np.random.default_rng(0), 2)))
def test_awkward_clouds(device, kind):
    points = torch.tensor(brute.clouds(np.random.default_rng(1), N)[kind]).to(device)
    index = vx.PointIndex(points)
    for queries, k in ((points[:9], 1), (points[9:18] + 0.25, 4), (points[:5], 40)):
        assert index.knn(queries, k)[1].tolist() == nearest(points, queries, k)
        assert_same(index.ball_query(queries, 1, k), vx.ball_query(points, queries, 1, k))


@pytest.mark.parametrize("seed", range(12))
def test_results_and_gradients_are_the_functions(device, seed):
    rng = np.random.default_rng(seed)
    dtypes = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
    own, asked = dtypes[seed % 4], dtypes[seed % 4 if seed < 6 else rng.integers(4)]
    leading, d = [(), (2, 1), ()][seed % 3], rng.choice([2, 3, 3, 5])
    points = torch.rand(*leading, 2 * N, d).to(device, own).requires_grad_()
    queries = torch.rand(*leading, 7, d).to(device, asked).requires_grad_()
    offsets, cuts = None, {"p": [1, 2, np.inf][rng.integers(3)]}
    if seed % 3 == 2:
        offsets = torch.tensor([0, 0, 3, N, 2 * N], dtype=torch.int32, device=device)
        cuts["query_offsets"] = torch.tensor([0, 1, 3, 3, 7], device=device)
    with torch.inference_mode():
        index = vx.PointIndex(points, offsets)

    def with_gradients(distances, rows):
        total = distances.nan_to_num(posinf=0).square().sum()
        return distances, rows, torch.autograd.grad(total, (points, queries))

    for squared in (False, True):
        assert_same(
            with_gradients(*index.knn(queries, 5, squared=squared, **cuts)),
            with_gradients(*vx.knn(points, queries, 5, offsets=offsets, squared=squared, **cuts)),
        )
    cuts |= {"min_radius": 0.1, "order": "nearest", "inclusive": True, "include_center": True}
    assert_same(
        index.ball_query(queries, 0.4, 6, **cuts),
        vx.ball_query(points, queries, 0.4, 6, offsets=offsets, **cuts),
    )


def test_every_kind_of_derivative():
    inputs = [torch.rand(2, n, 3, dtype=torch.float64, requires_grad=True) for n in (3, 2)]

    def call(points, queries):
        index = vx.PointIndex(points)
        return index.knn(queries, 2)[0] * index.ball_query(queries, 9, 2)

    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, inputs)
    total = torch.func.grad(lambda points: call(points, inputs[1]).sum())
    assert_same(total(inputs[0]), torch.autograd.grad(call(*inputs).sum(), inputs[0])[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("ragged", [False, True])
def test_the_tree_is_built_once(device, dtype, ragged):
    points, queries = torch.rand(3, N).T.to(device, dtype), torch.rand(5, 3, device=device)
    offsets, cuts = (torch.tensor([0, 2, n], device=device) if ragged else None for n in (N, 5))
    with internals.layouts_derived() as built:
        with torch.inference_mode():
            index = vx.PointIndex(points, offsets)
        assert len(built) == 1
        for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
            with mode():
                index.knn(queries, 3, query_offsets=cuts)
                index.knn(queries, 200, query_offsets=cuts, p=1)
                index.ball_query(queries, 0.3, 4, query_offsets=cuts)
        assert len(built) == 1
        for _ in range(2):
            index.knn(queries.double(), 3, query_offsets=cuts)
        assert len(built) == 2


@pytest.mark.parametrize("shape", [(0, 3), (0, 5, 3), (2, 0, 3)])
def test_no_points(device, shape):
    points, queries = torch.rand(shape, device=device), torch.rand(*shape[:-2], 2, 3, device=device)
    assert_same(vx.PointIndex(points).knn(queries, 2), vx.knn(points, queries, 2))


def test_later_changes_do_not_reach_the_index(device):
    points, queries = torch.rand(N, 3, device=device), torch.rand(6, 3, device=device)
    offsets, cuts = torch.tensor([0, 90, N], device=device), torch.tensor([0, 2, 6], device=device)
    before, index = points.clone(), vx.PointIndex(points, offsets)
    expected = vx.knn(points, queries, 4, offsets=offsets, query_offsets=cuts)
    for tensor in (points, index.points, index.__getstate__()["points"]):
        tensor.data.mul_(-1)
    for tensor in (offsets, index.offsets):
        tensor.data[1] = 7
    assert_same(index.knn(queries, 4, query_offsets=cuts), expected)
    assert_same((index.points, index.offsets.tolist()), (before, [0, 90, N]))


def test_an_array_is_copied_too():
    points = np.random.default_rng(0).random((N, 3))
    index, queries = vx.PointIndex(points), points[:3].copy()
    points[:] = 0
    assert index.knn(queries, 1)[1].tolist() == [[0], [1], [2]]


@pytest.mark.parametrize("fused", [False, True])
def test_points_that_have_been_trained_are_refused(fused):
    points, queries = torch.nn.Parameter(torch.rand(N, 3)), torch.rand(6, 3)
    points.data[5] = torch.nan
    index, frozen = vx.PointIndex(points), vx.PointIndex(points.detach())
    before = index.knn(queries, 4)
    before[0].sum().backward()
    torch.optim.SGD([points], 0.1, fused=fused).step()
    for stale in (index, copy.deepcopy(index), pickle.loads(pickle.dumps(index))):
        for search in (partial(stale.knn, queries, 4), partial(stale.ball_query, queries, 1, 4)):
            with pytest.raises(ValueError, match="changed since their PointIndex was built"):
                search()
    assert_same(frozen.knn(queries, 4), before)


def test_cuda_asserts_that_trained_points_are_unchanged(device_assert):
    points = torch.rand(N, 3, requires_grad=True)
    index = vx.PointIndex(points).to("cuda")
    index.knn(torch.rand(2, 3).cuda(), 1)[0].sum().backward()
    assert points.grad.any()
    index = vx.PointIndex(moved := points.detach().cuda().requires_grad_())
    moved.data += 1
    with device_assert("changed since"):
        index.knn(moved[:1], 1)


def test_a_kept_tree_serves_only_its_own_offsets(device):
    """A C program or a stored graph may keep the points, and cut them anew in each call."""
    points, queries = torch.rand(1, 3 * N, 3, device=device), torch.rand(1, 6, 3, device=device)
    kept, cuts = internals.cacheable(points), torch.tensor([0, 2, 4, 6], device=device)
    for ends in ([N, 2 * N], [N, 2 * N], [N, 2 * N + 50], [0, 3], [3 * N, 3 * N], [N, 2 * N]):
        rest = queries, torch.tensor([0, *ends, 3 * N], device=device), cuts, 5, 2, False
        assert_same(internals.kernels.knn(kept, *rest), internals.kernels.knn(points, *rest))
    kept.mul_(2)
    assert_same(internals.kernels.knn(kept, *rest), internals.kernels.knn(2 * points, *rest))


def saved_and_loaded(index, **options):
    torch.save(index, file := io.BytesIO(), **options)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


COPIES = {
    "pickle": lambda index: pickle.loads(pickle.dumps(index)),
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
    "save": saved_and_loaded,
    "older format": partial(saved_and_loaded, _use_new_zipfile_serialization=False),
    "inference": torch.inference_mode()(saved_and_loaded),
    "to": lambda index: index.to("cpu").to(index.device),
}


@pytest.mark.parametrize("how", COPIES)
def test_copies(device, how):
    points, queries = torch.rand(N, 3, device=device), torch.rand(6, 3, device=device)
    offsets, cuts = torch.tensor([0, 90, N], device=device), torch.tensor([0, 2, 6], device=device)
    index = vx.PointIndex(points, offsets)
    with internals.layouts_derived() as built:
        other = COPIES[how](index)
        found = [other.knn(queries, 4, query_offsets=cuts) for _ in range(3)]
    assert len(built) <= 2
    assert_same(found, [index.knn(queries, 4, query_offsets=cuts)] * 3)
    assert repr(other) == f"PointIndex([{N}, 3] in 2 clouds on {points.device})"
    assert len(pickle.dumps(index)) < points.nbytes + 1500


class Model(torch.nn.Module):
    def __init__(self, learned=False):
        super().__init__()
        self.points = torch.nn.Parameter(torch.rand(N, 3), learned)
        self.index = vx.PointIndex(self.points)

    def forward(self, queries):
        own = vx.PointIndex(queries).knn(queries + 0.01, 2)
        return *self.index.knn(queries, 3), self.index.ball_query(queries, 0.3, 4), *own


def test_a_copied_model_trains_its_own_points():
    model = Model(learned=True)
    other = copy.deepcopy(model)
    other(torch.rand(5, 3))[0].sum().backward()
    assert model.points.grad is None
    assert other.points.grad.any()


def test_threads_share_an_index():
    points, queries = torch.rand(5000, 3), torch.rand(16, 40, 3)
    index = pickle.loads(pickle.dumps(vx.PointIndex(points)))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(partial(index.knn, k=3), queries))
    assert_same(found, [vx.knn(points, own, 3) for own in queries])


def test_no_sync(count_syncs):
    points, offsets = torch.rand(N, 3).cuda().requires_grad_(), torch.tensor([0, 15, N]).cuda()
    queries, cuts = torch.rand(4, 3).cuda(), torch.tensor([0, 1, 4]).cuda()
    assert not count_syncs(
        lambda: vx.PointIndex(points, offsets).knn(queries, 2, query_offsets=cuts)
    )


@pytest.mark.pooled
def test_other_streams_and_cuda_graphs(cuda):
    points, queries = torch.rand(N, 3, device=cuda), torch.rand(4, 3, device=cuda)
    index, stream, graph = vx.PointIndex(points), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        assert index.knn(queries, 4)[1].tolist() == nearest(points, queries)
    with torch.cuda.graph(graph):
        found = [index.knn(asked, 4)[1] for asked in (queries, queries.double())]
    assert index.knn(queries.double(), 4)[1].tolist() == nearest(points, queries)
    queries.uniform_()
    graph.replay()
    assert [rows.tolist() for rows in found] == [nearest(points, queries)] * 2


@pytest.mark.integration
@pytest.mark.parametrize("learned", [False, True])
def test_compiled(learned):
    torch.compiler.reset()
    model = Model(learned)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager", dynamic=True)
    for count in (5, 9):
        queries = torch.rand(count, 3, requires_grad=True)
        leaves, results = [queries, *[model.points] * learned], []
        with internals.layouts_derived() as built:
            for found in (compiled(queries), model(queries)):
                results.append([*found, torch.autograd.grad(found[0].sum(), leaves)])
        assert_same(*results)
        assert not built
    if learned:
        model.points.data += 1
        with pytest.raises(RuntimeError, match="changed since"):
            compiled(queries)


@pytest.mark.integration
def test_exported():
    model, sizes = Model(), [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(model, (torch.rand(5, 3),), dynamic_shapes=sizes)
    torch.export.save(program, file := io.BytesIO())
    queries = torch.rand(9, 3)
    for stored in (program, torch.export.load(io.BytesIO(file.getvalue()))):
        assert_same(stored.module()(queries), model(queries))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: vx.PointIndex([[0.0]]), TypeError, "points must be a tensor"),
        (lambda: vx.PointIndex(torch.rand(5)), ValueError, r"points must have shape \[\.\.\., N"),
        (lambda: vx.PointIndex(torch.rand(5, 0)), ValueError, "at least 1 column"),
        (lambda: vx.PointIndex(torch.rand(5, 3), torch.tensor([0, 6])), ValueError, "must rise"),
        (lambda: vx.PointIndex(torch.rand(5, 3)).knn(torch.rand(2, 2), 1), ValueError, "3 columns"),
        (lambda: vx.PointIndex(torch.rand(5, 3)).to(torch.half), TypeError, "must be a device"),
        (
            lambda: vx.PointIndex(torch.rand(5, 3), torch.tensor([0, 5])).knn(torch.rand(2, 3), 1),
            ValueError,
            "offsets and query_offsets must go together",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()

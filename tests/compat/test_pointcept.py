"""pointops, torch_scatter and torch_cluster."""

import numpy as np
import pytest
import torch

from tests.compat.comparing import on, same, same_with_gradients
from tests.support import peer_references as rules
from voxelops.compat import pointops, torch_cluster, torch_scatter

COUNTS, ASKING = np.array([40, 2, 20]), np.array([6, 3, 25])
POINTS, QUERIES = rules.lattice(62), rules.lattice(34, seed=1)
CLOUDS = list(rules.clouds(POINTS, COUNTS, QUERIES, ASKING))
BATCHES = [np.repeat(np.arange(3), counts) for counts in (COUNTS, ASKING)]


def neighbours(k):
    found = [(first, *rules.nearest(p, q, k, (1e10, -1))) for first, p, q in CLOUDS]
    rows = np.concatenate([np.where(rows < 0, -1, first + rows) for first, _, rows in found])
    return torch.tensor(rows).int(), torch.tensor(np.concatenate([f[1] for f in found])).sqrt()


def test_sampling_and_offsets(device):
    xyz, ends, new_ends, batch = on(device, POINTS, COUNTS.cumsum(), ASKING.cumsum(), BATCHES[0])
    rows = [first + rules.farthest(rules.squares(p, p), len(q), 32) for first, p, q in CLOUDS]
    same(pointops.farthest_point_sampling(xyz, ends, new_ends), np.int32(np.concatenate(rows)))
    same(pointops.offset2batch(ends), BATCHES[0])
    same(pointops.batch2offset(batch), np.int32(COUNTS.cumsum()))


def test_neighbours_groups_and_interpolation(device):
    xyz, ends, centres, new_ends = on(device, POINTS, COUNTS.cumsum(), QUERIES, ASKING.cumsum())
    (rows, distances), features = neighbours(3), torch.randn(62, 4)
    found = pointops.knn_query(3, xyz, ends, centres, new_ends)
    same(found[0], rows)
    same(found[1], distances)

    def groups(x, p, q):
        return torch.cat([p[rows] - q[:, None], x[rows]], 2) * (rows >= 0)[..., None]

    def grouped(x, p, q=centres):
        return pointops.knn_query_and_group(x, p, ends, q, new_ends, None, 3, True)[0]

    places = on("cpu", POINTS, QUERIES)
    same_with_gradients(device, grouped, groups, features, *places)
    same_with_gradients(device, grouped, lambda x, p: groups(x, p, places[1]), features, places[0])
    weights = 1 / (distances + 1e-8)
    same_with_gradients(
        device,
        lambda x: pointops.interpolation(xyz, centres, x, ends, new_ends),
        lambda x: (x[rows] * (weights / weights.sum(1, keepdim=True))[..., None]).sum(1),
        features,
    )


def test_attention_helpers(device):
    index, target, source = torch.randint(5, (5, 3)), torch.randint(5, (9,)), torch.randint(5, (9,))
    idx, *pairs = on(device, index.int(), target.int(), source.int())
    scale = torch.randn(4)
    for function, rule, shapes in (
        (
            lambda a, b: pointops.subtraction(a, b, idx),
            lambda a, b: a[:, None] - b[index],
            [(5, 4), (5, 4)],
        ),
        (
            lambda x, p, w: pointops.aggregation(x, p, w, idx),
            lambda x, p, w: ((x[index] + p) * w.repeat(1, 1, 2)).sum(1),
            [(5, 4), (5, 3, 4), (5, 3, 2)],
        ),
        (
            lambda q, k: pointops.attention_relation_step(q, k, scale.to(device), *pairs),
            lambda q, k: (q[target] * k[source]) @ scale,
            [(5, 2, 4), (5, 2, 4)],
        ),
        (
            lambda w, v: pointops.attention_fusion_step(w, v, *pairs),
            lambda w, v: torch.zeros_like(v).index_add(0, target, w[..., None] * v[source]),
            [(9, 2), (5, 2, 4)],
        ),
    ):
        same_with_gradients(device, function, rule, *map(torch.randn, shapes))


def grouped(src, index, size, reduce):
    """Along axis 1 of [A, N, C]: the values, and the places of extremes."""
    values, places = src.new_zeros(len(src), size, src.shape[2]), []
    for a, group, c in np.ndindex(values.shape):
        rows = np.flatnonzero(index[a, :, c] == group)
        members, won = src[a, rows, c], src.shape[1]
        if reduce in ("min", "max") and len(rows):
            won = rows[getattr(np, f"arg{reduce}")(members.detach().numpy())]
            values[a, group, c] = src[a, won, c]
        elif reduce == "mean":
            rounding = None if src.is_floating_point() else "floor"
            values[a, group, c] = members.sum().div(max(len(rows), 1), rounding_mode=rounding)
        else:
            values[a, group, c] = members.prod() if reduce == "mul" else members.sum()
        places.append(won)
    return values, torch.tensor(places).view(values.shape)


@pytest.mark.parametrize("shape", [(7,), (2, 7), (2, 7, 3)])
@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "min", "max"])
def test_scatter(device, shape, reduce):
    src, index = torch.randint(-3, 3, (2, 7, 3)), torch.randint(3, shape) * 2
    whole = index.view(*[1] * (len(shape) == 1), *shape, *[1] * (len(shape) < 3)).expand_as(src)
    (idx,), size = on(device, index), int(index.max()) + 1
    same_with_gradients(
        device,
        lambda x: torch_scatter.scatter(x, idx, -2, reduce=reduce),
        lambda x: grouped(x, whole, size, reduce)[0],
        src.float(),
    )
    function = getattr(torch_scatter, f"scatter_{reduce}")
    for values in (src, src.double()):
        found, expected = (
            function(values.to(device), idx, 1, None, 6),
            grouped(values, whole, 6, reduce),
        )
        if reduce in ("min", "max"):
            same(found[1], expected[1])
        same(found[0] if reduce in ("min", "max") else found, expected[0])


def test_scatter_into_out(device):
    src, index = on(device, [1.0, 5, 2, 7], [0, 0, 1, 2])
    expected = {"sum": [9, 5, 10, 3], "mean": [4.5, 5, 10, 3], "mul": [15, 6, 21, 3]}
    for reduce, values in (expected | {"max": [5, 3, 7, 3], "min": [1, 2, 3, 3]}).items():
        out = torch.full((4,), 3.0, device=device)
        assert torch_scatter.scatter(src, index, out=out, reduce=reduce) is out
        same(out, values)
    same(torch_scatter.scatter_max(src, index, out=out.fill_(3))[1], [1, 4, 3, 4])
    assert torch_scatter.scatter_mean(src[:0], index[:0]).shape == (0,)
    with pytest.raises(ValueError, match=r"index must broadcast to \[4\], got \[3\]"):
        torch_scatter.scatter_sum(src, index[:3])


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segments(device, reduce):
    src, index = torch.randn(7, 3), torch.tensor([-1, 0, 0, 2, 2, 2, -1])
    indptr, idx = on(device, [1, 3, 3, 6], index[1:6])

    def rule(x):
        return grouped(x[None], index[None, :, None].expand(1, 7, 3), 3, reduce)[0][0]

    for function in (
        lambda x: torch_scatter.segment_csr(x, indptr, reduce=reduce),
        lambda x: torch_scatter.segment_csr(x[None], indptr[None], reduce=reduce)[0],
        lambda x: torch_scatter.segment_coo(x[1:6], idx, reduce=reduce),
    ):
        same_with_gradients(device, function, rule, src)


def test_softmax(device):
    index = torch.tensor([2, 0, 2, 2, 0])
    same_with_gradients(
        device,
        lambda x: torch_scatter.scatter_softmax(x, index.to(device)),
        lambda x: x.exp() / (x.exp() @ (index == index[:, None]).float()),
        torch.randn(3, 5),
    )


def test_cluster_searches(device):
    x, y, *batches = on(device, POINTS, QUERIES, *BATCHES)
    rows = neighbours(3)[0]
    same(torch_cluster.knn(x, y, 3, *batches), [np.nonzero(rows.numpy() >= 0)[0], rows[rows >= 0]])
    near = (rules.squares(POINTS, QUERIES) < 1) & (BATCHES[1][:, None] == BATCHES[0])
    same(torch_cluster.radius(x, y, 1, *batches, 2), np.nonzero(near & (near.cumsum(1) <= 2)))
    near = (rules.squares(POINTS, POINTS) < 1) & ~np.eye(62, dtype=bool)
    found = torch_cluster.radius(x, x, 1, max_num_neighbors=2, ignore_same_index=True)
    same(found, np.nonzero(near & (near.cumsum(1) <= 2)))
    parts = [(f, rules.squares(p, p), -(-len(p) // 4)) for f, p, _ in CLOUDS]
    rows = np.concatenate([f + rules.farthest(matrix, n, 1) for f, matrix, n in parts])
    same(torch_cluster.fps(x, batches[0], 0.25, random_start=False), np.int64(rows))
    same(batches[0][torch_cluster.fps(x, batches[0], 0.25)], BATCHES[0][rows])


def test_grids(device):
    pos, size = on(device, POINTS, np.float32([1, 2, 0.75]))
    x, y, z = np.int64(POINTS / [1, 2, 0.75]).T
    same(torch_cluster.grid_cluster(pos + 7, size), x + 3 * (y + 2 * z))


def test_cluster_graphs_and_nearest(device):
    x, y, batch, asking = on(device, POINTS, QUERIES, *BATCHES)
    same(torch_cluster.nearest(y, x, asking, batch), neighbours(1)[0][:, 0].long())
    cloud = torch.rand(62, 3)
    apart = torch.cdist(cloud, cloud).numpy() + 9 * (BATCHES[0][:, None] != BATCHES[0])
    others, (x,) = apart + 9 * np.eye(62), on(device, cloud)
    same(torch_cluster.knn_graph(x, 1, batch), [others.argmin(1), np.arange(62)])
    same(torch_cluster.knn_graph(x, 1, batch, loop=True), [np.arange(62)] * 2)
    same(torch_cluster.radius_graph(x, 0.3, batch), np.nonzero(others < 0.3)[::-1])
    found = torch_cluster.radius_graph(x, 0.3, batch, True, flow="target_to_source")
    same(found, np.nonzero(apart < 0.3))


def test_cluster_refusals():
    x = torch.rand(4, 3)
    with pytest.raises(ValueError, match="batch must be sorted"):
        torch_cluster.knn_graph(x, 1, torch.tensor([0, 1, 0, 1]))
    with pytest.raises(ValueError, match="have a point of y in its cloud"):
        torch_cluster.nearest(x, x, torch.tensor([0, 0, 1, 1]))
    with pytest.raises(NotImplementedError, match="does not have torch_cluster's random_walk"):
        torch_cluster.random_walk(x)


@pytest.mark.parametrize(("k", "inner"), [(2, 0), (5, 0.75), (50, 0)])
def test_balls(device, k, inner):
    xyz, ends, centres, new_ends = on(device, POINTS, COUNTS.cumsum(), QUERIES, ASKING.cumsum())
    squares = rules.squares(POINTS, QUERIES)
    hits = (squares == 0) | ((squares >= inner**2) & (squares < 4))
    hits &= BATCHES[1][:, None] == BATCHES[0]
    expected = np.full((34, k), -1, np.int32)
    for row, distances, inside in zip(expected, squares, hits, strict=True):
        near = [at for at in distances.argsort(stable=True) if inside[at]]
        near = near if len(near) <= k else [near[i * len(near) // k] for i in range(k)]
        row[: len(near)] = near
    clouds = xyz, ends, centres, new_ends
    same(pointops.ball_query_and_group(xyz, *clouds, None, 2, inner, k)[1], expected)
    for query in (pointops.ball_query, pointops.random_ball_query):
        rows, distances = query(k, 2, inner, *clouds)
        rows = rows.cpu().numpy()
        same(distances, np.where(rows < 0, 1e5, np.take_along_axis(squares, rows, 1) ** 0.5))
        for row, inside in zip(rows, hits, strict=True):
            assert len(set(row[row >= 0]) & set(np.flatnonzero(inside))) == min(k, inside.sum())
    assert k == 50 or not torch.equal(*(query(k, 2, inner, *clouds)[0] for _ in range(2)))


@pytest.mark.parametrize("dilation", [0, 1, 9])
def test_dilated_groups(device, dilation):
    xyz, ends, centres, new_ends = on(device, POINTS, COUNTS.cumsum(), QUERIES, ASKING.cumsum())
    near, features = neighbours(1 + 3 * (dilation + 1))[0], torch.randn(62, 2)
    skips = np.minimum(dilation, (COUNTS - 1) / 3 - 1)[BATCHES[1]]
    rows = near.gather(1, torch.tensor((skips[:, None] + 1) * np.arange(4)).long())
    given = features.to(device), None, ends, new_ends, dilation
    groups, found = pointops.query_and_group(4, xyz, centres, *given)
    same(found, rows)
    same(groups, torch.cat([torch.tensor(POINTS[rows] - QUERIES[:, None]), features[rows]], 2))

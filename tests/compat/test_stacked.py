"""The ops of mmcv and OpenPCDet on stacks, where a cloud may have no points or no queries."""

from functools import partial

import numpy as np
import pytest
import torch

from tests.compat.comparing import filled, on, same, same_when_filled, same_with_gradients
from tests.support import peer_references as rules
from tests.support.internals import drop_in, stacked
from voxelops.compat import mmcv

EXT = drop_in("mmcv._ext")
PCDET = drop_in("pcdet.ops.pointnet2.pointnet2_stack.pointnet2_stack_cuda")
COUNTS, ASKING = np.int32([40, 0, 2, 5, 50]), np.int32([6, 2, 3, 0, 7])
POINTS, QUERIES = rules.lattice(97) - 1, rules.lattice(18, seed=1, side=8) - 1
STACK = POINTS, COUNTS, QUERIES, ASKING


def test_sampling(device):
    sizes, counts = np.int32([40, 2, 55]), np.int32([9, 4, 20])
    parts = zip(rules.clouds(POINTS, sizes, POINTS, sizes), counts, strict=True)
    rows = [first + rules.farthest(rules.squares(p, p), n, 1024) for (first, p, _), n in parts]
    xyz, sizes, counts = on(device, POINTS, sizes, counts)
    sample = PCDET.stack_farthest_point_sampling_wrapper
    filled(
        device, lambda idx: sample(xyz, None, sizes, idx, counts), np.int32(np.concatenate(rows))
    )


def test_ball_query(device):
    expected = np.concatenate([rules.ball(p, q, 1, 4, 0, -1) for _, p, q in rules.clouds(*STACK)])
    xyz, counts, centres, asking = on(device, *STACK)
    same(mmcv.ball_query(0.5, 1, 4, xyz, centres, counts, asking), expected)
    given = centres, asking, xyz, counts
    filled(device, partial(EXT.stack_ball_query_forward, *given, max_radius=1, nsample=4), expected)
    filled(device, partial(PCDET.ball_query_wrapper, 5, 18, 1, 4, *given), expected)


@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.int64])
def test_groups_of_every_item_size(device, dtype, index_dtype):
    src, index = torch.randint(1, 99, (6, 3)).to(dtype), torch.randint(-1, 7, (5, 4))
    expected = torch.cat([src, src.new_zeros(1, 3)])[index].transpose(1, 2)
    found = stacked.group_channels(src.to(device), index.to(device, index_dtype))
    assert torch.equal(found.cpu(), expected)


def test_grouping(device):
    features, index = torch.randn(97, 5), torch.randint(2, (18, 3), dtype=torch.int32)
    rows = index + torch.tensor(np.repeat(COUNTS.cumsum() - COUNTS, ASKING))[:, None]
    counts, idx, asking = on(device, COUNTS, index, ASKING)

    def rule(x):
        """One cloud has no second point, which gives zeros and not the next cloud's first."""
        return (x[rows] * (index < torch.tensor(np.repeat(COUNTS, ASKING))[:, None])[..., None]).mT

    same_with_gradients(
        device, lambda x: mmcv.grouping_operation(x, idx, counts, asking), rule, features
    )
    for forward, backward, sizes in (
        (EXT.stack_group_points_forward, EXT.stack_group_points_backward, ()),
        (PCDET.group_points_wrapper, PCDET.group_points_grad_wrapper, (5, 18, 5, 3)),
    ):
        same_when_filled(
            device,
            lambda x, out, f=forward, n=sizes: f(*n, x, counts, idx, asking, out),
            lambda grad, out, f=backward, n=sizes: f(*n, grad, idx, asking, counts, out),
            rule,
            features,
        )


def test_interpolation(device):
    found = [(first, *rules.nearest(p, q, 3)) for first, p, q in rules.clouds(*STACK)]
    squares = np.concatenate([part[1] for part in found])
    rows = np.concatenate([part[0] + part[2] for part in found]).astype(np.int32)
    xyz, counts, centres, asking = on(device, *STACK)
    filled(device, partial(PCDET.three_nn_wrapper, centres, asking, xyz, counts), squares, rows)
    weight = torch.rand(18, 3)
    links = on(device, rows, weight)
    same_when_filled(
        device,
        lambda x, out: PCDET.three_interpolate_wrapper(x, *links, out),
        lambda grad, out: PCDET.three_interpolate_grad_wrapper(grad, *links, out),
        lambda x: (x[torch.tensor(rows)] * weight[..., None]).sum(1),
        torch.randn(97, 4),
    )


@pytest.mark.parametrize("k", [1, 5])
def test_voxel_query(device, k):
    rng = np.random.default_rng(0)
    table = rng.integers(-97, 97, (2, 4, 5, 6), np.int32).clip(min=-1)
    coords = rng.integers([0, -2, -2, -2], [2, 6, 7, 8], (18, 4), np.int32)
    expected = rules.voxel_query(POINTS, QUERIES, coords, table, (1, 2, 3), 1.5, k)
    given = on(device, QUERIES, POINTS, coords, table)
    filled(
        device, partial(PCDET.voxel_query_wrapper, 18, 4, 5, 6, k, 1.5, 1, 2, 3, *given), expected
    )


@pytest.mark.parametrize(("shape", "k"), [(0, -1), (1, -1), (0, 2)])
def test_three_nearest_of_local_lists(device, shape, k):
    triples = rules.vector_triples(STACK, 1, shape, k)
    lengths = np.bincount(triples[:, 1], minlength=18)
    spans = np.stack([lengths.cumsum() - lengths, lengths], 1).astype(np.int32)
    stack, search = on(device, *STACK), PCDET.query_stacked_local_neighbor_idxs_wrapper_stack
    for room in (3, len(triples)):
        results = triples[:room, 0], spans, np.int32([len(triples)])
        filled(device, lambda *outs: search(*stack, *outs, 1, 1, k, shape), *results)

    probes = QUERIES[:, None] + rules.lattice(18, 4, side=3)
    squares, rows = np.full((18, 4, 3), np.inf, np.float32), np.full((18, 4, 3), -1, np.int32)
    for query in np.flatnonzero(lengths):
        listed = triples[triples[:, 1] == query, 0]
        d, at = rules.nearest(POINTS[listed], probes[query], 3)
        squares[query] = np.where(d < np.inf, d, d[:, :1])
        rows[query] = listed[np.where(d < np.inf, at, at[:, :1])]
    given, lists = on(device, POINTS, QUERIES, probes), on(device, triples[:, 0], spans)
    nearest = PCDET.query_three_nn_by_stacked_local_idxs_wrapper_stack
    filled(device, lambda *outs: nearest(*given, *outs, *lists, 18, 4), rows, squares)


def test_local_lists_end_at_a_thousand(device):
    stack = on(device, torch.zeros(1100, 3), [1100], torch.zeros(1, 3), [1])
    search = PCDET.query_stacked_local_neighbor_idxs_wrapper_stack
    results = np.arange(1000, dtype=np.int32), np.int32([[0, 1000]]), np.int32([1000])
    filled(device, lambda *outs: search(*stack, *outs, 1000, 1, -1, 0), *results)


@pytest.mark.parametrize(("shape", "k", "mode"), [(0, -1, 0), (1, 3, 0), (0, -1, 1), (1, 2, 1)])
def test_vector_pool(device, shape, k, mode):
    grid, features = (2, 3, 4), np.random.default_rng(0).normal(size=(97, 6)).astype(np.float32)
    triples = rules.vector_triples(STACK, 1, shape, k, grid, mode == 1)
    out, places = np.zeros((18, 24, 2), np.float32), np.zeros((18, 24, 3), np.float32)
    sizes = np.zeros((18, 24), np.int32)
    for row, query, cell in triples:
        out[query, cell] += features[row, 4:] if mode else features[row].reshape(3, 2).sum(0)
        places[query, cell] += POINTS[row] - QUERIES[query]
        sizes[query, cell] += 1
    given = on(device, POINTS, COUNTS, features, QUERIES, ASKING)

    def pool(*outs):
        options = *grid, 1, True, len(outs[3]), k, shape, mode
        assert PCDET.vector_pool_wrapper(*given, *outs, *options) == len(triples)

    filled(device, pool, out.reshape(18, -1), places.reshape(18, -1), sizes, triples)
    pool(*on(device, out, places, sizes, triples[:1]))

    grad, total = out + 1, np.zeros_like(features)
    for row, query, cell in triples:
        total[row] += np.tile(grad[query, cell], 3) / sizes[query, cell]
    links = on(device, grad.reshape(18, -1), sizes, triples)
    filled(device, partial(PCDET.vector_pool_grad_wrapper, *links), total)


def test_counts_that_miss_the_rows_are_refused(device):
    stack = on(device, POINTS, COUNTS + 1, QUERIES, ASKING)
    with pytest.raises(ValueError, match="offsets must rise from 0 to the number of rows, 97"):
        PCDET.query_stacked_local_neighbor_idxs_wrapper_stack(*stack, None, None, None, 1, 1, 1, 0)

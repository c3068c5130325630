"""Tables, sorting, scatter and splatting as torch operators: opcheck, compile and export."""

import pytest
import torch
from torch.testing import assert_close

import voxelops

ops = torch.ops.voxelops


def floats(*shape):
    return torch.rand(shape, requires_grad=True)


def table_parts():
    return torch.zeros(8, dtype=torch.int64), torch.full((16,), -1, dtype=torch.int32)


INDEX = torch.tensor([2, 0, 2, 1])
SAMPLES = {
    "gather": lambda: (floats(3, 2), INDEX - 1, 1.5, None, True),
    "scatter": lambda: (floats(4, 2), INDEX, 4, "max", True, True),
    "gather_points": lambda: (floats(1, 2, 3), INDEX[None], True),
    "sum_points": lambda: (floats(1, 2, 4), INDEX[None], 3),
    "sort_keys": lambda: (INDEX, -1),
    "count_bits": lambda: (INDEX,),
    "unique_coords": lambda: (INDEX[:, None],),
    "insert_keys": lambda: (INDEX, 0, False, *table_parts()),
    "find_keys": lambda: (INDEX, *table_parts()),
    "store_last": lambda: (INDEX, INDEX.int(), table_parts()[0]),
    "splat": lambda: (floats(1, 5, 3), floats(1, 5, 2), None, None, (2, 3, 4), False, True, 0.1),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_opcheck(name):
    outcomes = torch.library.opcheck(getattr(ops, name).default, SAMPLES[name]())
    assert set(outcomes.values()) == {"SUCCESS"}


def test_compiles_as_one_graph():
    table = voxelops.HashTable(torch.int64, torch.float32)
    table.insert(INDEX, torch.rand(4))

    def model(features, coords):
        keys, rows = voxelops.sort_by_key(coords[:, 0], features, mask=3)
        rows = rows * table.query(keys)[0][:, None] + voxelops.count_bits(keys)[:, None]
        pooled, unique = voxelops.dynamic_scatter(rows, coords)
        means = voxelops.scatter(pooled, unique[:, 0], 4, "mean", out=features.new_ones(4, 3))
        picked = voxelops.gather_points(voxelops.gather(means, keys).T[None], coords.T[:1])
        return voxelops.points_to_volumes(features[None], picked.mT, (2, 3, 4))[0]

    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    for n in (20, 31):
        features, coords = floats(n, 3), torch.randint(0, 4, (n, 2))
        results = [function(features, coords) for function in (compiled, model)]
        assert_close(*results)
        assert_close(*(torch.autograd.grad(result.sum(), features) for result in results))


def test_an_export_without_gradients_still_gives_them():
    layer, sizes = voxelops.nn.DynamicScatter(), {0: torch.export.Dim("n")}
    sample = torch.rand(9, 2), torch.randint(0, 2, (9, 3))
    exported = torch.export.export(layer, sample, dynamic_shapes=(sizes, sizes)).module()
    features, coords = floats(30, 2), torch.randint(0, 3, (30, 3))
    results = [module(features, coords)[0] for module in (exported, layer)]
    assert_close(*(torch.autograd.grad(result.sum(), features) for result in results))

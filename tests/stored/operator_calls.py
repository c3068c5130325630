"""A valid call of each operator schema that stored programs name."""

import numpy as np
import torch

from tests.support import references
from tests.support.box_references import scene

ops = torch.ops.voxelops
ROWS, SHAPE = 40, (8, 7)


def floats(*shape, grad=True):
    return torch.rand(shape, requires_grad=grad)


def index(*shape, below=ROWS):
    return torch.randint(0, below, shape)


def sites():
    return references.random_sites(np.random.default_rng(0), SHAPE, ROWS)


def table():
    return ops.submanifold_table(sites(), SHAPE, 2, (3, 3), (1, 1), True)


def links():
    return table(), ops.make_plan(table(), ROWS), True


def hashed():
    """The keys and the slots of a table that holds 0 to 9."""
    stored, slots = torch.zeros(64, dtype=torch.int64), torch.full((128,), -1, dtype=torch.int32)
    ops.insert_keys(torch.arange(10), 0, False, stored, slots)
    return stored, slots


def boxes(count, columns=7, seed=0, grad=False):
    return torch.tensor(scene(count, columns, seed, side=3), requires_grad=grad)


def clouds(grad):
    mask, sizes = torch.rand(2, ROWS) > 0.2, torch.tensor([[2, 3, 4], [1, 3, 2]])
    return floats(2, ROWS, 3, grad=grad), floats(2, ROWS, 2, grad=grad), mask, sizes


GRID = [0.0, 0.0], [0.25, 0.25], [4, 4]
WINDOW = (3, 3), (2, 2), (1, 1), (1, 1)

# After the operator's name, a variant may follow. Tensors that it differentiates require grad.
CALLS = {
    "voxel_coords": lambda: (floats(ROWS, 3, grad=False), *GRID, 0),
    "voxelize": lambda: (floats(ROWS, 3), [15, ROWS], *GRID, 3, 9, True, True, True),
    "voxelize means": lambda: (floats(ROWS, 3), [ROWS], *GRID, 3, 99, False, True, True),
    "submanifold_table": lambda: (sites(), SHAPE, 2, (3, 3), (1, 1), True),
    "submanifold_table unchecked": lambda: (sites(), SHAPE, None, (3, 3), (1, 1), False),
    "strided_table": lambda: (sites(), SHAPE, (4, 4), 2, *WINDOW, False, True),
    "strided_table transposed": lambda: (sites(), SHAPE, (15, 13), None, *WINDOW, True, False),
    "reverse_table": lambda: (table(), ROWS),
    "make_plan": lambda: (table(), ROWS),
    "convolve": lambda: (floats(ROWS, 4), floats(9, 1, 4, 3), floats(3), *links()),
    "convolve depthwise": lambda: (floats(ROWS, 4), floats(9, 4, 1, 1), floats(4), *links()),
    "weight_gradient": lambda: (floats(ROWS, 4), floats(ROWS, 6), 2, *links()),
    "weight_gradient depthwise": lambda: (floats(ROWS, 4), floats(ROWS, 4), 4, *links()),
    "column_sums": lambda: (floats(ROWS, 3),),
    "max_pool": lambda: (floats(ROWS, 3), table(), False),
    "max_pool_gradient": lambda: (torch.rand(ROWS, 3), table(), False, torch.rand(ROWS, 3)),
    "max_pool_gradient ties": lambda: (torch.rand(ROWS, 3), table(), True, torch.rand(ROWS, 3)),
    "sum_pool": lambda: (floats(ROWS, 3), table(), True),
    "gather": lambda: (floats(ROWS, 2), index(50) - 1, 1.5, None, True),
    "gather kept": lambda: (floats(ROWS, 2), index(50), 0, index(50, 2, below=2).byte(), False),
    "scatter": lambda: (floats(50, 2), index(50), ROWS, "max", True, True),
    "scatter unchecked": lambda: (floats(50, 2), index(50), ROWS, "mean", False, False),
    "gather_points": lambda: (floats(2, 3, ROWS), index(2, 50), False),
    "sum_points": lambda: (floats(2, 3, 50), index(2, 50), ROWS),
    "sort_keys": lambda: (index(50), -1),
    "count_bits": lambda: (index(50),),
    "unique_coords": lambda: (index(50, 2, below=5),),
    "insert_keys": lambda: (index(50), 10, False, *hashed()),
    "insert_keys relinking": lambda: (index(50), 10, True, *hashed()),
    "find_keys": lambda: (index(50), *hashed()),
    "store_last": lambda: (index(50), index(50).int(), hashed()[0]),
    "splat": lambda: (*clouds(True), (2, 3, 4), False, True, 0.1),
    "splat_gradients": lambda: (
        *(*clouds(False), False, True),
        *(torch.rand(2, 2, 2, 3, 4), torch.rand(2, 1, 2, 3, 4)),
    ),
    "box_overlaps": lambda: (boxes(4, grad=True), boxes(6, seed=1, grad=True), False, 1),
    "box_overlaps aligned": lambda: (boxes(9, 5, grad=True), boxes(9, 5, 1, True), True, 0),
    "box_gradients": lambda: (boxes(4), boxes(6, seed=1), False, 0, False, torch.rand(4, 6)),
    "points_in_boxes": lambda: (boxes(ROWS)[:, :3].contiguous(), boxes(4), True),
    "nms": lambda: (boxes(ROWS, 5), torch.rand(ROWS), 0.3, index(ROWS, below=3), 4),
}


def operator(name):
    return getattr(ops, name.split()[0]).default

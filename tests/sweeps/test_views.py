"""Every op reads a tensor's values rather than its memory, and returns memory of its own."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import voxelops
from tests.support import calls

every_op = pytest.mark.parametrize("maker", calls.MAKERS, ids=lambda maker: maker.__name__)


def samples(maker, device, sizes):
    for seed, size in enumerate(sizes):
        function, arguments = maker(np.random.default_rng(seed), size)
        yield function, tree_map_only(torch.Tensor, lambda t: t.to(device), arguments)


def negated(tensor):
    """The same values, as a contiguous view that negates its memory, like `conj().imag`."""
    return torch._neg_view(-tensor)


@every_op
def test_lazily_negated_arguments(device, maker):
    for function, arguments in samples(maker, device, [1, 20, 20, 20]):
        expected = tree_leaves(function(**arguments)), calls.run(function, arguments, device)
        for name, value in arguments.items():
            if isinstance(value, torch.Tensor) and value.dtype != torch.bool:
                given = arguments | {name: negated(value)}
                actual = tree_leaves(function(**given)), calls.run(function, given, device)
                assert_close(actual, expected, rtol=0, atol=0, msg=lambda m, n=name: f"{n}: {m}")


DIFFERENTIABLE = [
    *(calls.voxelize, calls.sparse_conv, calls.sparse_pool, calls.sparse_tensor, calls.gather),
    *(calls.scatter, calls.dynamic_scatter, calls.gather_points, calls.points_to_volumes),
    calls.box_iou,
]


@pytest.mark.parametrize("maker", DIFFERENTIABLE, ids=lambda maker: maker.__name__)
def test_lazily_negated_gradients(device, maker):
    for function, arguments in samples(maker, device, [20] * 4):
        tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
        leaves = [t.requires_grad_() for t in tensors if t.is_floating_point()]
        outputs = [result for result in tree_leaves(function(**arguments)) if result.requires_grad]
        plain = [torch.randn_like(output) for output in outputs]
        actual, expected = (
            torch.autograd.grad(outputs, leaves, grads, retain_graph=True, materialize_grads=True)
            for grads in (list(map(negated, plain)), plain)
        )
        assert_close(actual, expected, rtol=0, atol=0)


def test_the_imaginary_part_of_a_conjugate(device):
    """With one element it is contiguous, so no copy resolves its sign by the way."""
    value = torch.tensor([2j], device=device).conj().imag
    first = torch.zeros(1, dtype=torch.int64, device=device)
    table = voxelops.HashTable(torch.float32, torch.float32, device=device)
    table.insert(value, value)
    results = voxelops.gather(value, first), voxelops.scatter(value, first, 1), *table.items()
    assert [result.item() for result in results] == [-2] * 4


@every_op
def test_results_share_no_memory_with_arguments(device, maker):
    for function, arguments in samples(maker, device, [1, 2, *[20] * 10]):
        results = tree_leaves(function(**arguments))
        held = {result.untyped_storage().data_ptr() for result in results if result.numel()}
        tensors = {name: t for name, t in arguments.items() if isinstance(t, torch.Tensor)}
        assert [name for name, t in tensors.items() if t.untyped_storage().data_ptr() in held] == []

"""Sums over millions of rows, forward and backward, stay accurate in float32."""

import pytest
import torch

from tests.support.long_sums import COUNT, assert_accurate, values
from voxelops import SparseTensor, dynamic_scatter, gather, gather_points, scatter


@pytest.mark.parametrize("reduce", ["sum", "mean"])
@pytest.mark.parametrize(("size", "channels"), [(1, 1), (2, 3), (1, 17), (100_000, 1)])
def test_scatter(device, reduce, size, channels):
    """The rows alternate between two destinations if there are two, however many stay empty."""
    src, used = values(COUNT, channels), min(size, 2)
    out = scatter(src.to(device), torch.arange(COUNT, device=device) % used, size, reduce)
    assert_accurate(out[:used], getattr(src.double().view(-1, used, channels), reduce)(0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_mean_of_halves_is_rounded_once(device, dtype):
    src = values(COUNT, 1).to(dtype)
    out = scatter(src.to(device), torch.zeros(COUNT, dtype=torch.int64, device=device), 1, "mean")
    assert out.item() == src.double().mean().to(dtype).item()


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_dynamic_scatter(device, reduce):
    src, coords = values(COUNT, 2), torch.ones(COUNT, 2, dtype=torch.int32, device=device)
    out, _ = dynamic_scatter(src.to(device), coords, reduce)
    assert_accurate(out[0], getattr(src.double(), reduce)(0))


def test_the_gradient_of_gather(device):
    src, grad = torch.ones(1, 2, device=device, requires_grad=True), values(COUNT, 2)
    gather(src, torch.zeros(COUNT, dtype=torch.int64, device=device)).backward(grad.to(device))
    assert_accurate(src.grad[0], grad.double().sum(0))


def test_the_gradient_of_gather_points(device):
    features, grad = torch.ones(1, 2, 1, device=device, requires_grad=True), values(1, 2, COUNT)
    index = torch.zeros(1, COUNT, dtype=torch.int64, device=device)
    gather_points(features, index).backward(grad.to(device))
    assert_accurate(features.grad, grad.double().sum(2, keepdim=True))


def test_the_order_of_a_long_sum_does_not_depend_on_the_threads(threads):
    src, index, results = values(COUNT, 2), torch.arange(COUNT) % 3 // 2, []
    for count in (1, 2, 5):
        threads(count)
        results.append(scatter(src, index, 2).tolist())
    assert results[0] == results[1] == results[2]


def test_gradient_of_sample(device):
    features = torch.ones(1, 1, device=device, requires_grad=True)
    x = SparseTensor(features, torch.zeros(1, 2, dtype=torch.int32, device=device), (8,), 1)
    weights = torch.rand(300_000, 1) * 0.2 + 60
    x.sample(torch.zeros(len(weights), 2, device=device)).backward(weights.to(device))
    assert features.grad.item() == pytest.approx(weights.double().sum().item(), rel=1e-5)

"""The CUDA convolution chooses its schedule from the sizes, and no choice changes a row's bits."""

import pytest
import torch

from voxelops import KernelMap, sparse_conv

TENSOR_TYPES = [torch.float16, torch.bfloat16, torch.float32]


@pytest.fixture
def device(cuda):
    with torch.backends.cudnn.flags(allow_tf32=True):
        yield cuda


def links(rows, volume, share=0.3):
    """[offset, row], with some offsets much rarer than others."""
    present = torch.rand(volume, rows) < 2 * share * torch.rand(volume, 1)
    return torch.rand(volume, rows).argsort().where(present, -1).int()


def convolve(device, neighbors, features, weight, groups=1):
    """The result, and the weight's gradient for a pattern that depends on the row's number."""
    volume, rows = neighbors.shape
    sites = [torch.zeros(n, 2, dtype=torch.int32, device=device) for n in (len(features), rows)]
    mapped = KernelMap(neighbors.to(device), sites[0], [1], sites[1], [1], volume)
    weight = weight.detach().to(device).requires_grad_()
    out = sparse_conv(features.to(device), weight, mapped, groups=groups)
    return out.detach().cpu(), torch.autograd.grad(out, weight, pattern(out))[0].cpu()


def pattern(out):
    return (torch.arange(out.numel()).view(out.shape) % 7 % 3 - 1).to(out)


@pytest.mark.parametrize("dtype", [*TENSOR_TYPES, torch.float64])
@pytest.mark.parametrize(
    ("rows", "volume", "cin", "cout", "groups"),
    [
        (70, 27, 3, 16, 1),  # rows shorter than a chunk
        (70, 27, 16, 24, 1),
        (70, 67, 20, 9, 1),  # more offsets than a word has bits
        (40, 9, 128, 72, 1),  # several steps to an offset
        (70, 5, 80, 68, 2),
        (2200, 2, 8, 8, 1),  # several spans
    ],
)
def test_small_integers_are_exact(device, dtype, rows, volume, cin, cout, groups):
    neighbors = links(rows, volume)
    features = torch.randint(-2, 3, (rows, cin)).double()
    weight = torch.randint(-2, 3, (cout, cin // groups, volume)).double().requires_grad_()
    gathered = torch.cat([features, features[:1] * 0])[neighbors.long()].permute(1, 2, 0)
    expected = torch.nn.functional.conv1d(gathered, weight, groups=groups)[..., 0]
    (gradient,) = torch.autograd.grad(expected, weight, pattern(expected))
    found = convolve(device, neighbors, features.to(dtype), weight.to(dtype), groups)
    assert torch.equal(found[0], expected.to(dtype))
    assert torch.equal(found[1], gradient.to(dtype))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_padding_changes_the_schedule_and_no_bit(device, dtype):
    """Alone, the rows get small tiles. Padded, they get large ones and a plan with two merges."""
    neighbors = links(150, 27)
    features, weight = torch.randn(150, 24).to(dtype), torch.randn(33, 24, 27).to(dtype)
    alone = convolve(device, neighbors, features, weight)
    padded = torch.nn.functional.pad(neighbors, (0, 33_000 - 150), value=-1)
    out, gradient = convolve(device, padded, features, weight)
    assert torch.equal(out[:150], alone[0])
    assert not out[150:].any()
    assert torch.equal(gradient, alone[1])


def test_a_tile_skips_the_offsets_that_its_rows_lack(simulator):
    """Rows of two kinds alternate. Sorted, each tile holds one kind and has one offset of two."""
    neighbors = torch.arange(512).where(torch.arange(512) % 2 == torch.arange(2)[:, None], -1).int()
    features, weight = torch.ones(512, 32).half(), torch.ones(32, 32, 2).half()
    with simulator.counted() as work:
        convolve("cuda", neighbors, features, weight)
    assert work.tensor_products == 2 * 512 * 32 * 32


@pytest.mark.parametrize("rows", [1, 129, 8064, 8065, 32_769])
def test_every_kind_of_plan_has_each_row_once(device, rows):
    neighbors = links(rows, 3)
    features = torch.randint(-99, 100, (rows, 1)).half()
    expected = torch.cat([features, features[:1] * 0])[neighbors.long()].sum(0)
    assert torch.equal(
        convolve(device, neighbors, features, torch.ones(1, 1, 3).half())[0], expected
    )

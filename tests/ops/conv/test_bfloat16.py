"""The weight's gradient where the CPU multiplies bfloat16 directly, two pairs to a word."""

import pytest
import torch

OPS = torch.ops.voxelops


def problem(rows, cin, cout, draw):
    """Four offsets: one full, one about half so, one with a single pair and one with none."""
    torch.manual_seed(0)
    present = torch.rand(rows, 4) < torch.tensor([1, 0.5, 0, 0])
    present[rows // 2, 2] = True
    table = torch.randint(1, rows, (rows, 4)).where(present, -1).int()
    return draw((rows, cin)).bfloat16(), draw((rows, cout)).bfloat16(), table


def whole(shape):
    return torch.randint(-3, 4, shape)


def gradient(features, grad, table, layout="kio", groups=1):
    size = table.shape[1] * features.shape[1] * grad.shape[1] // groups
    reading = layout, groups, False, False, False
    return OPS.sparse_conv_gradient(features, grad, table, [size], *reading)


def by_offsets(features, grad, table, groups=1):
    """[offset, group, input, output]"""
    x, g = (t.double().unflatten(1, (groups, -1)) for t in (features, grad))
    live = [(column[column >= 0], column >= 0) for column in table.T]
    return torch.stack([torch.einsum("mgi,mgo->gio", x[a], g[b]) for a, b in live]).bfloat16()


@pytest.mark.parametrize(
    ("cin", "cout", "groups"), [(16, 32, 1), (33, 16, 1), (96, 96, 1), (147, 70, 1), (50, 90, 2)]
)
def test_whole_numbers_are_exact(isa, cin, cout, groups):
    given = problem(300, cin, cout, whole)
    expected = by_offsets(*given, groups)
    for layout, axes in [("kio", "kgio"), ("oik", "goik"), ("oki", "goki"), ("iok", "giok")]:
        found = gradient(*given, layout, groups)
        assert torch.equal(found, torch.einsum(f"kgio->{axes}", expected).flatten())


def test_values_without_a_pair_reach_nothing(isa):
    """Lists are padded, and a product of padding with an infinity would be NaN."""
    features, grad, table = problem(77, 32, 32, whole)
    table[0] = -1
    features[0] = grad[0] = torch.nan
    features[table[5, 0], 3] = grad[9, 20] = torch.inf
    expected = by_offsets(features, grad, table).flatten()
    assert expected.isfinite().float().mean() > 0.9
    found = gradient(features, grad, table)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("rows", "cin", "cout"), [(17_000, 32, 32), (700, 300, 200)])
def test_same_bits_for_all_threads(isa, threads, rows, cin, cout):
    given, results = problem(rows, cin, cout, torch.randn), []
    for count in (1, 2, 5):
        threads(count)
        results.append(gradient(*given))
    assert all(torch.equal(other, results[0]) for other in results)
    torch.testing.assert_close(results[0], by_offsets(*given).flatten(), rtol=2**-7, atol=1e-3)

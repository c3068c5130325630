"""torch_scatter beyond its plain reductions, and scripts that call it or torch_cluster."""

import inspect
import io

import pytest
import torch

from tests.compat.comparing import on, same, same_with_gradients
from voxelops.compat import torch_cluster, torch_scatter

INDEX = torch.tensor([[0, 0, 0, 2, 2, 3], [1, 1, 1, 1, 3, 3]])
INDPTR = torch.tensor([[0, 3, 3, 5, 6], [0, 0, 4, 4, 6]])


def by_group(function, x):
    """Along axis 1 of [2, 6, C]: the result for each of the four groups."""
    return [[function(x[a, INDEX[a] == group]) for group in range(4)] for a in range(2)]


@pytest.mark.parametrize(
    ("name", "least", "rule"),
    [
        ("scatter_logsumexp", 1, lambda rows: rows.logsumexp(0)),
        ("scatter_std", 2, lambda rows: rows.std(0)),
    ],
)
def test_composite_reductions(device, name, least, rule):
    sizes = INDPTR.diff()

    def expected(x):
        groups = by_group(lambda rows: rule(rows) if len(rows) >= least else 0 * x[0, 0], x)
        return torch.stack([torch.stack(row) for row in groups])

    src, function = torch.randn(2, 6, 3), getattr(torch_scatter, name)
    same(function(*on(device, src, INDEX), 1), expected(src))
    same_with_gradients(
        device,
        lambda x: function(x[1], INDEX[1].to(device), 0)[sizes[1] > 0],
        lambda x: expected(x)[1][sizes[1] > 0],
        src,
    )


def test_log_softmax(device):
    same_with_gradients(
        device,
        lambda x: torch_scatter.scatter_log_softmax(x + 100, INDEX.to(device), 1),
        lambda x: torch.stack([*map(torch.cat, by_group(lambda rows: rows.log_softmax(0), x))]),
        torch.randn(2, 6, 3).double(),
    )


def test_logsumexp_of_nothing_and_into_out(device):
    src, index = on(device, [-torch.inf, 1, 2], [0, 2, 2])
    same(torch_scatter.scatter_logsumexp(src, index), [0, 0, src[1:].logsumexp(0).item()])
    out = torch.full((3,), 3.0, device=device)
    assert torch_scatter.scatter_logsumexp(src, index, out=out) is out
    same(out, [3, 3, torch.arange(1.0, 4).logsumexp(0).item()])


@pytest.mark.parametrize("form", ["coo", "csr"])
def test_named_segments_and_gathers(device, form):
    src, (where,) = torch.randn(2, 6, 3), on(device, INDEX if form == "coo" else INDPTR)
    members = (INDEX[:, None] == torch.arange(4)[:, None])[..., None]
    sums = (src[:, None] * members).sum(2)
    same(getattr(torch_scatter, f"segment_add_{form}")(src.to(device), where), sums)
    means = getattr(torch_scatter, f"segment_mean_{form}")(src.to(device), where)
    same(means, sums / members.sum(2).clamp(min=1))
    for name, sign in (("max", 1), ("min", -1)):
        best, places = (sign * src)[:, None].masked_fill(~members, -torch.inf).max(2)
        found = getattr(torch_scatter, f"segment_{name}_{form}")(src.to(device), where)
        same(found[0], sign * best.nan_to_num(neginf=0))
        same(found[1], places.masked_fill(best.isinf(), 6))
    gather = getattr(torch_scatter, f"gather_{form}")
    rule = INDEX[..., None].expand(2, 6, 3)
    same_with_gradients(device, lambda x: gather(x, where), lambda x: x.gather(1, rule), sums)
    same_with_gradients(device, lambda x: gather(x, where[0]), lambda x: x[INDEX[0]], sums[0])


def test_gathering_leaves_what_no_run_covers(device):
    src, indptr, out = on(device, [5, 6], [1, 2, 4], [9] * 5)
    same(torch_scatter.gather_csr(src, indptr, out), [9, 5, 6, 6, 9])
    same(torch_scatter.gather_csr(src, indptr), [0, 5, 6, 6])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_every_function_scripts_and_saves():
    src, points, batch = torch.randn(2, 6, 3), torch.rand(6, 3), INDEX[0]
    calls = {
        "fps": (points, batch, 0.5, False),
        "gather_csr": (src[:, :4], INDPTR),
        "grid_cluster": (points, torch.ones(3) / 4),
        "knn": (points, points, 2, batch, batch),
        "knn_graph": (points, 2),
        "nearest": (points, points[:2]),
        "radius": (points, points, 0.5),
        "radius_graph": (points, 0.5, batch),
    }
    for module in (torch_scatter, torch_cluster):
        for name in module.__all__:
            usual = {"csr": (src, INDPTR), "coo": (src, INDEX)}.get(name[-3:], (src, INDEX, 1))
            function, arguments = getattr(module, name), calls.get(name, usual)
            torch.jit.save(torch.jit.script(function), stored := io.BytesIO())
            call = inspect.signature(function).bind(*arguments)
            call.apply_defaults()  # a saved function forgets them
            found = torch.jit.load(io.BytesIO(stored.getvalue()))(*call.args)
            torch.testing.assert_close(found, function(*arguments), rtol=0, atol=0)

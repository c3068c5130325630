"""What callers compute from padded features is what the live rows alone would give, or raises."""

import contextlib
import copy
import itertools

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import voxelops
from voxelops import SparseTensor, nn

LIVE = 5


def tensor(rows=11, channels=4):
    coords = torch.full((rows, 2), -1, dtype=torch.int32)
    coords[:LIVE] = torch.tensor([[0, at] for at in range(LIVE)])
    return torch.randn(rows, channels), coords


class Model(torch.nn.Module):
    def __init__(self, *functions):
        super().__init__()
        self.functions = functions

    def forward(self, features, coords):
        x = SparseTensor(features, coords, [9], 1, capacity=9)
        return [function(x.features, coords[:, 0] >= 0) for function in self.functions]


def run(how, model, given):
    torch.compiler.reset()
    if how == "export":
        model = torch.export.export(model, given).module()
    elif how != "eager":
        model = torch.compile(model, fullgraph=how == "whole", backend="aot_eager")
    return model(*given)


def ones(f, columns):
    return torch.ones(columns, f.shape[1])


MIXING = {
    "mean": lambda f, _: f.mean(0),
    "all entries": lambda f, _: f.sum(),
    "var": lambda f, _: torch.var(f.relu() * 2, dim=0, keepdim=True),
    "max": lambda f, _: f.max(0),
    "norm": lambda f, _: f.norm(dim=-2),
    "softmax": lambda f, _: F.softmax(f, dim=0),
    "cumsum": lambda f, _: f.cumsum(0),
    "normalize": lambda f, _: F.normalize(f, dim=0),
    "best of a column": lambda f, _: f[:, 0].topk(2),
    "best of the maxima": lambda f, _: f.max(1).values.argmax(),
    "sorted column": lambda f, _: f[:, 0].sort(),
    "count": lambda f, _: (f > 0).sum(0),
    "threshold": lambda f, _: f[f[:, 0] > 0],
    "flattened": lambda f, _: f.flatten().mean(),
    "joined": lambda f, _: torch.cat([f, f]).mean(0),
    "gram": lambda f, _: f.T @ f,
    "weighted by pairs": lambda f, _: (f @ f.t()).softmax(-1) @ f,
    "masked mean": lambda f, live: f.where(live[:, None], 0).mean(0),
    "masked batch norm": lambda f, live: F.batch_norm(f * live[:, None], None, None, training=True),
    "with positions": lambda f, _: (f + torch.ones(f.shape)).sum(0),
    "joined with ones": lambda f, _: torch.cat([f, f.new_ones(f.shape)], 1).sum(0),
    "nansum": lambda f, _: f.nansum(0),
    "linalg.norm": lambda f, _: torch.linalg.norm(f, dim=0),
    "loss": lambda f, _: F.mse_loss(f, torch.ones(f.shape)),
    "transposed": lambda f, _: f.T.mean(1),
    "instance norm": lambda f, _: F.instance_norm(f.T[None]),
    "group norm": lambda f, _: F.group_norm(f.t().unsqueeze(0), 2),
    "layer norm": lambda f, _: F.layer_norm(f.T, [f.shape[0]]),
    "batch norm": lambda f, _: F.batch_norm(f.T[None], None, None, training=True),
    "attention": lambda f, _: F.scaled_dot_product_attention(f[None], f[None], f[None]),
    "special softmax": lambda f, _: torch.special.softmax(f, 0),
    "spectrum": lambda f, _: torch.fft.fft(f, dim=0),
    "sliding mean": lambda f, _: F.avg_pool1d(f.T, 3, 1, 1),
    "convolution": lambda f, _: F.conv1d(f.T, ones(f, 2)[..., None].repeat(1, 1, 3), padding=1),
    "nearest rows": lambda f, _: torch.cdist(f[:, :3], f[:, :3]).topk(2, largest=False),
    "einsum that keeps rows too": lambda f, _: torch.einsum("nc, mc, md -> nd", f, f, f),
    "implicit einsum": lambda f, _: torch.einsum("n...,m...,m", [f, f, f[:, 0]]),
    "sums over pairs": lambda f, _: (f[:, None, 0] - f[None, :, 1]).abs().sum(1),
    "pairs of live rows with all": lambda f, _: (f[:, :3] @ f[:, :3].T)[:LIVE].amax(1),
}
# These are told by their result's shape alone.
REDUCING = {
    "einsum": lambda f, _: torch.einsum("nc->c", f),
    "pooling": lambda f, _: F.adaptive_max_pool1d(f.T, 1),
    "unique": lambda f, _: f.long().unique(),
}
ROW_BY_ROW = [
    lambda f, _: f.mean(1),
    lambda f, _: f.softmax(-1).max(1)[0],
    lambda f, _: f.norm(dim=1),
    lambda f, _: f.topk(2, 1).values,
    lambda f, _: torch.max(f, -f).to(torch.float64),
    lambda f, _: F.linear(f, ones(f, 3)) @ torch.ones(3, 2),
    lambda f, _: F.group_norm(F.layer_norm(f, f.shape[1:]), 2),
    lambda f, _: F.conv1d(f.T[None], ones(f, 3)[..., None])[0].T,
    lambda f, _: F.batch_norm(f, torch.zeros(f.shape[1]), torch.ones(f.shape[1])),
    lambda f, _: torch.cat(f.chunk(2, 1)[::-1], 1).view(f.shape[0], 2, -1).sum(2),
    lambda f, _: f.T.mean(0) + f.new_ones(1),
    lambda f, _: f.gather(1, f.argmax(1, keepdim=True)),
    lambda f, _: F.max_pool2d(f[None], (1, 2))[0],
    lambda f, _: F.avg_pool1d(f, 2),
    lambda f, _: torch.einsum("nc,nc->n", f, f),
    lambda f, _: torch.einsum("...c,...c", f, f),
    lambda f, _: torch.fft.fft(f).abs(),
    lambda f, _: torch.bucketize(f, torch.tensor([-1.0, 1])),
    lambda f, _: torch.cat([f[:, :3]] * 4, 1).sum(1),
]


def zeroed(f, live):
    f = f.clone()
    f[~live] = 0
    return f.sum(0)


def attended(f, live):
    return F.scaled_dot_product_attention(f[None], f[None], f[None], live[None])[0, :LIVE]


WITHOUT_PADDING = [
    zeroed,
    attended,
    lambda f, live: (
        (f @ f.T).masked_fill(~live, -torch.inf).softmax(-1)[:LIVE] @ f.where(live[:, None], 0)
    ),
    lambda f, live: (f * live.type_as(f)[:, None]).sum(0) / live.sum(),
    lambda f, live: live[None].float() @ f,
    lambda f, live: (f[:, 0].sigmoid() - 9 * (~live)).topk(2).values,
    lambda f, live: F.cross_entropy(f, live.long() - 1, ignore_index=-1),
    lambda f, live: f.new_zeros(2, f.shape[1]).index_add(0, live.long(), f)[1],
    lambda f, live: f.isfinite().all(),
    lambda f, live: f.where(live[:, None], 0).sum(0),
    lambda f, live: f.masked_fill(~live[:, None], -torch.inf).amax(0),
    lambda f, live: (f * live[:, None]).T @ (f * live[:, None]),
    lambda f, live: ((f[:, 0] > 0) & live).sum(),
    lambda f, live: f[live].mean(0),
    lambda f, live: torch.einsum("nc,n->c", f, live.float()),
    lambda f, live: torch.cdist(f[:, :3], f[:, :3])[:LIVE, :LIVE].sum(1),
    lambda f, live: (f[:, :3] @ f[:, :3].T).masked_fill(~live, -torch.inf).amax(1)[:LIVE],
    lambda f, live: f[:LIVE].var(0),
    lambda f, live: f[1].sum(),
    lambda f, live: f[torch.arange(12) % LIVE].mean(0),
    lambda f, live: voxelops.scatter(f, live.long() - 1, 1, "mean"),
]
integration = pytest.mark.integration
GRAPHS = [pytest.param(how, marks=integration) for how in ("export", "whole")]


@pytest.mark.parametrize("how", ["eager", *GRAPHS])
def test_no_function_mixes_padding_with_live_rows(how):
    for function in (MIXING | REDUCING).values():
        with pytest.raises(Exception, match="padding would enter"):
            run(how, Model(function), tensor())


@pytest.mark.parametrize("name", MIXING)
def test_rows_are_told_from_as_many_channels(name):
    with pytest.raises(ValueError, match="padding would enter"):
        Model(MIXING[name])(*tensor(12, 12))


@pytest.mark.parametrize(
    ("how", "channels"),
    [
        ("eager", 4),
        ("eager", 12),
        *(pytest.param(how, 4, marks=integration) for how in ("export", "whole")),
    ],
)
def test_other_functions_give_what_the_live_rows_give(how, channels):
    features, _ = given = tensor(12, channels)
    found = run(how, Model(*ROW_BY_ROW, *WITHOUT_PADDING), given)
    found[: len(ROW_BY_ROW)] = [rows[:LIVE] for rows in found[: len(ROW_BY_ROW)]]
    live = features[:LIVE], torch.ones(LIVE, dtype=torch.bool)
    assert_close(found, [function(*live) for function in (*ROW_BY_ROW, *WITHOUT_PADDING)])


# Parts of the names of functions that draw at random, or deal in memory or in other back ends.
UNTRIED = """as_strided backward bernoulli binomial cauchy data_ptr dropout empty exponential_
    fbgemm geometric gumbel mkldnn multinomial normal_ pin_ poisson quantized rand resize rrelu set_
    share storage uniform"""
# These hand the rows back in other places, each unchanged.
MOVING = """chunk fft_fftshift fft_ifftshift flatten flip fliplr flipud hsplit repeat
    repeat_interleave roll rot90 split tensor_split tile tolist unbind unfold unsafe_split"""
FORMS = [lambda f: f, lambda f: f.T, lambda f: f.T[None], lambda f: f[None], lambda f: f[:, 0]]
ARGUMENTS = [(), (0,), (1,), (3,), ([0],), (1, 0), (3, 1, 1), (torch.ones(6, 6, 3), None, 1, 1)]


def live_parts(result, rows):
    if isinstance(result, (list, tuple)):
        return [live_parts(one, rows) for one in result]
    if not isinstance(result, torch.Tensor) or result.layout is not torch.strided:
        return result if isinstance(result, float) else None
    return result[tuple(slice(LIVE if size == rows else None) for size in result.shape)].detach()


@integration
@pytest.mark.filterwarnings("ignore")
def test_no_function_of_torchs_lets_the_padding_through():
    features, coords = tensor(23, 6)
    other = torch.cat([features[:LIVE], 50 * torch.randn(23 - LIVE, 6)])
    compared, slipped = 0, set()
    for function in torch.overrides.get_testing_overrides():
        name = function.__name__
        if name[0] == "_" or name in MOVING.split() or any(w in name for w in UNTRIED.split()):
            continue
        for form, more in itertools.product(FORMS, [*ARGUMENTS, None]):
            results = []
            with contextlib.suppress(Exception):  # a refusal, or arguments that do not suit
                for values in (features, other):
                    f = form(SparseTensor(values.clone(), coords, [9], 1, capacity=9).features)
                    results.append(function(f, *[f] if more is None else copy.deepcopy(more)))
            if len(results) == 2:
                compared += 1
                try:
                    assert_close(*(live_parts(one, 23) for one in results), equal_nan=True)
                except AssertionError:
                    slipped.add(name)
    assert compared > 5000
    assert not slipped


def test_a_detectors_head_chooses_among_the_live_rows():
    def head(f, live):
        scores, labels = f[:, :2].sigmoid().max(1)
        keep = (scores > 0.1) & live
        best = scores[keep].argsort(descending=True)
        return f[keep][best, 2:].exp(), labels[keep][best], f[keep.nonzero()[:, 0]].mean(0)

    features, _ = given = tensor()
    assert_close(Model(head)(*given)[0], head(features[:LIVE], torch.ones(LIVE, dtype=torch.bool)))


@pytest.mark.parametrize(
    "pick",
    [lambda f: f[:LIVE], lambda f: f.narrow(0, 0, LIVE), lambda f: f.split([LIVE, 0])[0]],
    ids=["slice", "narrow", "split"],
)
def test_the_live_rows_may_be_all_rows(pick):
    features, _ = given = tensor(LIVE)
    assert_close(Model(lambda f, _: pick(f).mean(0))(*given)[0], features.mean(0))


def test_gradients_pass_a_function_of_ones_own():
    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda _, x: 2 * x)
        backward = staticmethod(lambda _, grad: 3 * grad)

    features, coords = tensor()
    (found,) = Model(lambda f, live: Doubled.apply(f)[live])(features.requires_grad_(), coords)
    found.sum().backward()
    assert features.grad[:, 0].tolist() == [3] * LIVE + [0] * 6


@integration
def test_a_graph_break_does_not_hide_the_padding():
    def broken(norm):
        def function(f, _):
            f = f.relu()
            torch._dynamo.graph_break()
            return norm(f + 1)

        return Model(function)

    norm, given = torch.nn.BatchNorm1d(4), tensor()
    with pytest.raises(Exception, match="padding would enter"):
        run("with breaks", broken(norm), given)
    assert not norm.running_mean.any()
    (found,) = run("with breaks", broken(norm.eval()), given)
    assert_close(found, norm(given[0].relu() + 1))
    with pytest.raises(ValueError, match="padding would enter"):
        found.mean(0)


def test_a_layer_in_a_container_cannot_mix_rows_either():
    x = SparseTensor(*tensor(), [9], 1, capacity=9)
    with pytest.raises(ValueError, match="softmax works across the rows"):
        nn.SparseSequential(torch.nn.Softmax(0)).eval()(x)

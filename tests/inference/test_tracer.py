"""The tracer folds what it can prove, and says why it refuses the rest."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from torch.nn import BatchNorm1d, ReLU
from torch.testing import assert_close

import voxelops
import voxelops.compat.spconv.pytorch as spconv
from tests.support import internals
from tests.support.networks import random_tensor, trained
from voxelops import nn


def block_of(forward, library=nn):
    block = type("Block", (torch.nn.Module,), {"forward": forward})()
    block.convs = torch.nn.ModuleList(library.SubMConv3d(4, 4, size) for size in (3, 1, 3))
    block.norms = torch.nn.ModuleList(BatchNorm1d(4) for _ in range(3))
    block.act, block.skip, block.flag = torch.nn.LeakyReLU(0.1), torch.nn.Identity(), True
    block.parts = torch.nn.ModuleDict({"conv": library.SubMConv3d(4, 4, 3)})
    block.chain = library.SparseSequential(library.SubMConv3d(4, 4, 1), BatchNorm1d(4), ReLU())
    return trained(block)


def is_between_layers(self, x):
    for conv in self.convs:
        x = conv(x)
        if conv is not self.convs[-1]:
            x = x.with_features(x.features.relu())
    return x


def is_in_a_comprehension(self, x):
    return [conv(x) for conv in self.convs if conv is self.convs[1] or self.flag is None][-1]


def is_between_tensors(self, x):
    return self.convs[0](x) if self.skip(x) is x else x


def names_a_class(self, x):
    return self.convs[0](x) if self.act.__class__.__name__ == "LeakyReLU" else x


def gets_a_class(self, x):
    return self.convs[0](x) if getattr(x, "__cl" + "ass__").__name__ == "SparseTensor" else x


def formats_a_layer(self, x):
    return self.convs[0](x) if "Leaky" in f"{self.act}" else x


def compares_a_class(self, x):
    return self.convs[0](x) if self.convs[0].__class__ is nn.SubMConv3d else x


def _is_submanifold(layer):
    return type(layer) in (nn.SubMConv2d, nn.SubMConv3d)


def compares_a_type_in_a_helper(self, x):
    return self.convs[0](x) if _is_submanifold(self.convs[0]) else x


def names_a_type_in_a_message(self, x):
    if not isinstance(x, voxelops.SparseTensor):
        raise TypeError("got " + str(type(x)))
    return self.chain(x)


def compares_its_own_class(self, x):
    return self.chain(x) if type(self).__base__ is torch.nn.Module else x


def doubles(self, x):
    return self.convs[0](x.with_features(x.features * 2))


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (is_between_layers, "`is_between_layers` compares objects with `is`"),
        (is_in_a_comprehension, "compares objects with `is`"),
        (is_between_tensors, "compares objects with `is`"),
        (names_a_class, "uses `__class__`"),
        (gets_a_class, "asks for exact classes"),
        (formats_a_layer, "cannot follow it"),
        (compares_a_class, "asks for exact classes"),
        (compares_a_type_in_a_helper, "asks for exact classes"),
        (names_a_type_in_a_message, "folded: 0 + 1 + 2"),
        (compares_its_own_class, "folded: 0 + 1 + 2"),
        (doubles, "at `return self.convs[0](x.with_features(x.features * 2))`"),
    ],
)
def test_refusals(forward, reason):
    block, x = block_of(forward), random_tensor("cpu")
    frozen = voxelops.freeze(block)
    assert_close(frozen(x).features, block(x).features)
    assert reason in repr(frozen)


def test_a_childs_own_call():
    class Skipping(nn.SparseSequential):
        def __call__(self, x):
            return super().__call__(x) + x

    model = nn.SparseSequential(nn.SubMConv3d(4, 4, 3), Skipping(nn.SubMConv3d(4, 4, 3), ReLU()))
    x = random_tensor("cpu")
    assert_close(voxelops.freeze(model.double())(x).features, model(x).features)


def test_a_subclass_of_the_tensor():
    class Averaging(voxelops.SparseTensor):
        def __add__(self, other):
            return self.with_features((self.features + other.features) / 2)

    model, x = nn.Residual(nn.SubMConv3d(4, 4, 3)).double(), random_tensor("cpu")
    x = Averaging(x.features, x.coords, x.spatial_shape, 2)
    assert_close(voxelops.freeze(model)(x).features, model(x).features)


def plain_layers_on_tensors(self, x):
    y = torch.relu(self.norms[0](self.convs[0](x)) + x)
    return torch.cat([self.act(self.parts.conv(y)), y], dim=1)


def test_torchs_functions_on_whole_tensors_are_folded():
    block, x = block_of(plain_layers_on_tensors), random_tensor("cpu")
    frozen = voxelops.freeze(block)
    assert_close(frozen(x).features, block(x).features)
    folded = ["folded: convs.0 + norms.0 + residual + relu", "folded: parts.conv + act"]
    assert frozen.extra_repr().splitlines() == folded
    frozen.parts.conv = block.parts.conv = nn.SubMConv3d(4, 4, 3).double()
    assert_close(frozen(x).features, block(x).features)


SLOPE = 0.25


def replace_feature(out, features):
    return out.replace_feature(features)


def uses_globals(self, x):
    out = self.convs[0](x)
    return replace_feature(out, F.leaky_relu(self.norms[0](out.features), SLOPE))


@pytest.mark.integration
def test_a_compiled_model_follows_globals(monkeypatch):
    torch.compiler.reset()
    block, x = block_of(uses_globals, spconv), random_tensor("cpu", library=spconv)
    frozen, graphs = voxelops.freeze(block), []

    @torch.compile(fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    def run(features, indices):
        return frozen(spconv.SparseConvTensor(features, indices, (9, 8, 7), 2)).features

    assert_close(run(x.features, x.indices), block(x).features)
    assert "leaky_relu" not in graphs[0].code
    monkeypatch.setitem(globals(), "SLOPE", 2.0)
    assert_close(run(x.features, x.indices), block(x).features)


def test_a_wrong_trace_is_caught_on_the_first_call():
    block, x = block_of(plain_layers_on_tensors), random_tensor("cpu")
    with internals.tracer_that_drops_relu(), internals.without_the_check_of_traces():
        frozen = voxelops.freeze(block)
    assert "residual\n" in frozen.extra_repr()
    for _ in range(2):
        assert_close(frozen(x).features, block(x).features)
    assert "gave different results" in frozen.extra_repr()


@pytest.mark.parametrize("how", ["export", "compile"])
@pytest.mark.parametrize("fits_an_example", [True, False])
def test_a_wrong_trace_never_enters_a_graph(how, fits_an_example):
    def forward(self, x):
        y = self.convs[0](x.with_features(self.skip(x.features)))
        return torch.relu(y.features)

    block, x = block_of(forward), random_tensor("cpu", channels=4 if fits_an_example else 3)
    block.skip = block.skip if fits_an_example else torch.nn.Linear(3, 4).double()
    with internals.tracer_that_drops_relu():
        frozen = voxelops.freeze(block)
        assert ("gave different results" in frozen.extra_repr()) == fits_an_example
        assert ("made-up sites gave RuntimeError" in frozen.extra_repr()) != fits_an_example
        if how == "export":
            graph = torch.export.export(frozen, (x,)).module()
        else:
            torch.compiler.reset()
            graph = torch.compile(frozen, fullgraph=True, backend="eager")
        assert_close(graph(x), block(x))


def test_the_check_calls_no_hook_twice():
    model, calls = nn.SparseSequential(block_of(plain_layers_on_tensors), ReLU()), []
    frozen = voxelops.freeze(model)
    frozen[1].register_forward_hook(lambda *_: calls.append(1))
    frozen(random_tensor("cpu"))
    assert calls == [1]


# `a`, `b` and `c` are tensors, `f` and `g` features, and `i` is a layer's number.
STATEMENTS = [
    *["{a} = self.convs[{i}]({b})"] * 3,
    "{a} = self.convs[{i}]({b}); {a} = {a}.with_features(self.norms[{i}]({a}.features))",
    "{a} = self.convs[{i}]({b}); {a} = self.act(self.norms[{i}]({a}) + {c})",
    "{a} = self.convs[{i}]({b}); {a}.features = self.norms[{i}]({a}.features)",
    "{a} = self.parts.conv({b}); {a} += {c}",
    "{a} = self.chain({b})",
    "{a} = self.skip({b})",
    "{a} = {b}",
    "{a} = {b} + {c}",
    "{a} += {b}",
    "{a} = torch.relu({b})",
    "{a} = {b}.with_features({f})",
    "{a} = {b}.with_features({b}.features + {f})",
    "{a} = helper({b}, self.act)",
    "{a} = self.convs[{i}]({b}) if self.flag else {c}",
    "{f} = {a}.features",
    "{f} = self.norms[{i}]({g})",
    "{f} = F.leaky_relu({g}, 0.3, inplace=True)",
    "{f} += {g}",
    "{f}.relu_()",
    "for conv in self.convs[{i}:]: {a} = self.act(conv({a}))",
]
RARE_STATEMENTS = [
    "{a} = {b} if {b} is {c} else self.convs[{i}]({c})",
    "{a} = {b} if {f}.sum() > 0 else {c}",
    "{a}.features = {f}",
    "self.flag = not self.flag",
]
EDITS = [
    "m.convs[{i}].weight.data.mul_(-0.5)",
    "m.convs[{i}].bias = None",
    "m.convs[{i}] = library.SubMConv3d(4, 4, 3).double().eval()",
    "m.convs.insert({i}, library.SubMConv3d(4, 4, 1).double().eval())",
    "m.parts['conv'] = m.convs[{i}]",
    "m.norms[{i}].running_mean.data.add_(1)",
    "m.norms[{i}].eps = 0.5",
    "m.norms[{i}].train()",
    "m.norms[{i}] = torch.nn.BatchNorm1d(4, affine=False).double().eval()",
    "m.norms[{i}].register_forward_hook(lambda _, __, out: out * 2)",
    "m.convs[{i}].register_forward_pre_hook(lambda _, given: given[0] * 2)",
    "m.act.negative_slope = 2.0",
    "m.act.inplace = True",
    "m.act = torch.nn.ReLU6()",
    "m.skip = torch.nn.Tanh()",
    "m.flag = not m.flag",
    "m.chain.append(m.norms[{i}])",
    "m.chain[-1].inplace = True; m.chain.insert(0, m.chain.pop(-1))",
    "scope['helper'] = lambda x, act: x + x",
]


def random_source(rng):
    lines = ["y = z = x", "p = q = x.features"]
    for _ in range(rng.randint(2, 7)):
        names = {key: rng.choice("xyz") for key in "abc"} | {key: rng.choice("pq") for key in "fg"}
        statement = rng.choice(RARE_STATEMENTS if rng.random() < 0.03 else STATEMENTS)
        lines.append(statement.format(i=rng.randrange(3), **names))
    lines.append(f"return {rng.choice(['x', 'y', 'z', 'y + z', 'z.with_features(p)'])}")
    return "def forward(self, x):\n    " + "\n    ".join(lines)


@pytest.mark.parametrize("library", [nn, spconv])
@torch.no_grad()
def test_random_code_and_random_edits(library):
    folded, trials = 0, 80
    for seed in range(trials):
        rng, scope = random.Random(seed), {"torch": torch, "F": F, "library": library}
        exec("def helper(x, act): return x.with_features(act(x.features))", scope)
        exec(story := random_source(rng), scope)
        model = block_of(scope["forward"], library)
        model = nn.Residual(model).eval() if rng.random() < 0.3 else model
        with internals.without_the_check_of_traces():  # which would hide the tracer's faults
            frozen = voxelops.freeze(model)
            folded += "folded: conv" in repr(frozen).replace("body.", "")
            for _ in range(4):
                x = random_tensor("cpu", (4, 4, 4), count=12, library=library)
                twin = copy.deepcopy(x)
                results = frozen(x).features, model(twin).features
                assert_close(*results, msg=f"seed {seed}:\n{story}")
                assert_close(x.features, twin.features, msg=f"the input, seed {seed}:\n{story}")
                edit = rng.choice(EDITS).format(i=rng.randrange(3))
                story += f"\n{edit}"
                for one in (model, frozen):
                    torch.manual_seed(seed)
                    exec(edit, scope, {"m": getattr(one, "body", one), "scope": scope})
    assert folded > trials / 5

"""Whatever is done to a frozen model, it gives what the unfrozen one then gives, or raises."""

import copy
import functools
import pickle

import pytest
import torch
from torch.nn import BatchNorm1d, LeakyReLU
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

import voxelops
from tests.support.networks import BasicBlock, random_tensor, trained
from voxelops import SparseTensor, nn


class Network(torch.nn.Module):
    """Takes plain tensors, as an exported model does."""

    def __init__(self):
        super().__init__()
        layers = nn.SubMConv3d(8, 8, 3), BatchNorm1d(8), LeakyReLU(0.2), BasicBlock(nn, 8, 8)
        self.body = nn.SparseSequential(*layers)
        trained(self).float()

    def forward(self, features, coords):
        return self.body(SparseTensor(features, coords, (9, 8, 7), 2)).features


def inputs(device="cpu"):
    x = random_tensor(device, channels=8, count=30)
    return x.features.float(), x.coords


def average_through_data(model):
    for ours, theirs in zip(model.parameters(), Network().parameters(), strict=True):
        ours.data.lerp_(theirs, 0.5)


def copy_in(model):
    for name, values in Network().state_dict().items():
        model.state_dict()[name].copy_(values)


def through_shared_memory(model):
    model.share_memory().body[0].weight.detach().numpy()[:4] *= -2
    model.body[1].running_var.numpy()[:] = 3


def step_an_optimizer(model):
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.Adam(model.parameters(), 0.1, fused=True).step()


def drop_the_statistics(model):
    model.body[1].running_mean = model.body[1].running_var = None


EDITS = {
    "average through data": average_through_data,
    "copy in": copy_in,
    "shared memory": through_shared_memory,
    "fused optimizer": step_an_optimizer,
    "no statistics": drop_the_statistics,
    "load": lambda m: m.load_state_dict(Network().state_dict()),
    "assign": lambda m: m.load_state_dict(Network().state_dict(), assign=True),
    "new data": lambda m: setattr(m.body[0].weight, "data", torch.randn(8, 8, 3, 3, 3) / 9),
    "transposed data": lambda m: setattr(
        m.body[0].weight, "data", m.body[0].weight.transpose(2, 3)
    ),
    "no bias": lambda m: setattr(m.body[3].conv2, "bias", None),
    "eps": lambda m: setattr(m.body[1], "eps", 1.0),
    "slope": lambda m: setattr(m.body[2], "negative_slope", -1.0),
    "dilation": lambda m: setattr(m.body[0], "dilation", (2, 2, 2)),
    "new convolution": lambda m: setattr(m.body[3], "conv1", nn.SubMConv3d(8, 8, 1).eval()),
    "new activation": lambda m: setattr(m.body[3], "relu", torch.nn.Tanh()),
    "new shortcut": lambda m: setattr(m.body[3], "downsample", nn.SubMConv3d(8, 8, 1).eval()),
    "append": lambda m: m.body.append(torch.nn.Sigmoid()),
    "delete": lambda m: m.body.pop(1),
    "hook": lambda m: m.body[3].norm1.register_forward_hook(lambda _, __, out: -out),
    "own forward": lambda m: setattr(m.body[2], "forward", torch.sin),
    "own class": lambda m: setattr(m.body[2], "__class__", torch.nn.Sigmoid),
    "train a norm": lambda m: m.body[1].train(),
    "prune": lambda m: prune.ln_structured(m.body[0], "weight", 0.5, 2, 0),
    "parametrize": lambda m: parametrizations.weight_norm(m.body[3].conv1),
}


def edited(name, *models):
    for model in models:
        torch.manual_seed(1)
        with torch.no_grad():
            EDITS[name](model)


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_followed(name):
    model, given = Network(), inputs()
    frozen = voxelops.freeze(model)
    frozen(*given)
    edited(name, model, frozen)
    assert_close(frozen(*given), model(*given), rtol=1e-4, atol=1e-5)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["copy in", "eps", "new activation"])
def test_an_export_follows_an_edit(name):
    model, given = Network(), inputs()
    frozen = voxelops.freeze(model)
    edited(name, model, frozen)
    program = torch.export.export(frozen, given)
    if name == "new activation":  # the new trace is used once it has been checked
        assert_close(program.module()(*given), frozen(*given))
        program = torch.export.export(frozen, given)
    assert "batch_norm" not in str(program.graph)
    assert_close(program.module()(*given), model(*given))


@pytest.mark.integration
def test_a_compiled_model_follows_edits():
    torch.compiler.reset()
    model, given, graphs = Network(), inputs(), []
    frozen = voxelops.freeze(model)
    compiled = torch.compile(frozen, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    assert_close(compiled(*given), model(*given))
    assert "rsqrt" not in graphs[0].code  # every norm is folded
    for name in ("average through data", "eps", "new activation"):
        edited(name, model, frozen)
        assert_close(compiled(*given), model(*given))


@pytest.mark.integration
def test_inductor_under_autocast():
    """It reuses one buffer for every layer's converted weight."""
    torch.compiler.reset()
    frozen, given = voxelops.freeze(Network()), inputs()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        found = torch.compile(frozen, fullgraph=True)(*given)
        assert_close(found, frozen(*given), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_layer_and_a_second_freeze():
    model, given = Calibrated(), inputs()
    model.body.append(torch.jit.script(torch.nn.Linear(8, 2)))
    frozen = voxelops.freeze(voxelops.freeze(model))
    assert_close(frozen(*given), model(*given))
    int8 = voxelops.freeze(voxelops.quantize(frozen, [given]))
    assert torch.equal(int8(*given), voxelops.quantize(model, [given])(*given))


def test_functional_call():
    frozen, other, given = voxelops.freeze(Network()), Network(), inputs()
    before = frozen(*given)
    assert_close(torch.func.functional_call(frozen, other.state_dict(), given), other(*given))
    assert torch.equal(frozen(*given), before)


def test_a_hook_on_every_module():
    model, given = Network(), inputs()
    frozen = voxelops.freeze(model)
    with torch.nn.modules.module.register_module_forward_hook(
        lambda layer, _, out: -out if isinstance(layer, BatchNorm1d) else None
    ):
        assert_close(frozen(*given), model(*given))


def test_a_patched_class(monkeypatch):
    model, given = Network(), inputs()
    frozen = voxelops.freeze(model)
    frozen(*given)
    monkeypatch.setattr(LeakyReLU, "forward", lambda self, x: x.sin())
    assert_close(frozen(*given), model(*given))
    monkeypatch.setattr(BasicBlock, "forward", lambda self, x: self.conv2(x))
    assert_close(frozen(*given), model(*given))


@pytest.mark.parametrize("cls", [nn.SubMConv3d, nn.SparseSequential, nn.Residual])
@pytest.mark.parametrize("early", [False, True])
def test_a_wrapper_round_our_own_forward(monkeypatch, cls, early):
    model, given, forward = Network(), inputs(), cls.forward
    model.body.append(nn.Residual(nn.SubMConv3d(8, 8, 1)).eval())
    frozen = voxelops.freeze(model)
    monkeypatch.setattr(cls, "forward", functools.wraps(forward)(lambda *args: -forward(*args)))
    frozen = voxelops.freeze(model) if early else frozen
    assert_close(frozen(*given), model(*given))


def test_a_layer_whose_run_changes_the_result():
    class Negated(nn.SubMConv3d):
        def run(self, *args):
            return -super().run(*args)

    model, given = Calibrated(), inputs()
    model.body[0] = Negated(8, 8, 3).eval()
    assert_close(voxelops.freeze(model)(*given), model(*given))
    int8 = voxelops.quantize(model, [given])
    assert int8.body[0].weight.dtype == torch.int8
    assert (int8(*given) - model(*given)).norm() < 0.05 * model(*given).norm()


def test_a_shallow_copy_has_its_own_settings():
    frozen, x = voxelops.freeze(nn.Residual(nn.SubMConv3d(4, 4, 1)).double()), random_tensor("cpu")
    twin = copy.copy(frozen)
    vars(twin)["shortcut"] = torch.nn.Tanh()
    assert_close(twin(x).features, frozen.body(x).features + x.features.tanh())


def test_train_leaves_any_root_in_eval_mode():
    model, given = Network(), inputs()
    for frozen in (made := voxelops.freeze(model), pickle.loads(pickle.dumps(made))):
        assert not any(module.training for module in frozen.train().modules())
        assert_close(frozen(*given), model(*given))


def test_update_bn_is_refused():
    body, x = Network().body, random_tensor("cpu", channels=8).to(torch.float32)
    frozen = voxelops.freeze(body)
    with pytest.raises(NotImplementedError, match="cannot estimate"):
        torch.optim.swa_utils.update_bn([x], frozen)
    assert_close(frozen(x).features, body(x).features)
    frozen = voxelops.freeze(body[:1]).append(BatchNorm1d(8))
    with pytest.raises(NotImplementedError, match="cannot estimate"):
        torch.optim.swa_utils.update_bn([x], frozen)


def test_straight_after_a_training_step():
    class Keeping(Network):
        def forward(self, *given):
            out = super().forward(*given)
            self.kept = {"features": [out], "tensor": SparseTensor(out, given[1], (9, 8, 7), 2)}
            return out

    model, given = Keeping().train(), inputs()
    model(*given).sum().backward()
    assert_close(voxelops.freeze(model)(*given), model.eval()(*given))


class Calibrated(Network):
    def forward(self, *given):
        return super().forward(*(given[0] if len(given) == 1 else given))


def test_int8_follows_its_norms(device):
    model, given = Calibrated().to(device), inputs(device)
    int8 = voxelops.quantize(model, [given])
    int8(*given)
    for one in (model, int8):
        one.body[3].norm2.running_mean.data -= 1
        one.body[3].norm2.eps = 1.0
    assert 0 < (int8(*given) - model(*given)).norm() < 0.03 * model(*given).norm()


@pytest.mark.parametrize(
    "edit",
    [
        copy_in,
        lambda m: m.body[0].weight.data.copy_(torch.randn(8, 8, 3, 3, 3)),
        lambda m: m.body[0].weight.data.copy_(torch.randn(8, 8, 3, 3, 3).to(torch.int8)),
        lambda m: m.body[0].weight.data.mul_(2),
        lambda m: m.body[0].weight[:4].copy_(torch.randn(4, 8, 3, 3, 3).to(torch.int8)),
        lambda m: m.body[0].weight.data.__setitem__(2, torch.rand(8, 3, 3, 3).long()),
        lambda m: torch.mul(torch.ones_like(m.body[0].weight[0]), 3, out=m.body[0].weight[0]),
        lambda m: m.body[0].weight[5].copy_(torch.randn(8, 3, 3, 3)),
        lambda m: m.body[0].weight.data.__setitem__((..., 0, 0, 0), torch.ones(8, 8)),
        lambda m: m.state_dict()["body.0.weight"].chunk(2, 1)[1][0, 0].fill_(0.5),
        lambda m: torch._foreach_copy_([m.body[0].weight[0]], [torch.rand(8, 3, 3, 3)]),
    ],
)
def test_int8_refuses_float_weights(device, edit):
    int8 = voxelops.quantize(Calibrated(), [inputs()])
    for model in (copy.deepcopy(int8).to(device), pickle.loads(pickle.dumps(int8)), int8):
        with pytest.raises(ValueError, match="cannot follow this edit"):
            edit(model)
        assert torch.equal(model.body[0].weight.cpu(), int8.body[0].weight)


def test_int8_follows_pruning_and_is_stored_plainly(tmp_path):
    given = inputs()
    int8, other = (voxelops.quantize(Calibrated(), [given]) for _ in range(2))
    before = int8(*given)
    int8.body[0].weight[:, 2] = 0.0
    int8.body[0].weight.mul_((torch.arange(3) > 0).to(torch.int8))
    int8.body[0].weight[:2] = other.body[0].weight[2:4]
    torch.save(int8.state_dict(), tmp_path / "int8.pt")
    other.load_state_dict(state := torch.load(tmp_path / "int8.pt", weights_only=True))
    assert {type(value) for value in state.values()} == {torch.Tensor}
    assert torch.equal(other(*given), int8(*given))
    assert not torch.equal(before, int8(*given))
    int8.body[0].weight = torch.nn.Parameter(torch.ones(8, 8, 3, 3, 3))
    with pytest.raises(ValueError, match="cannot follow this edit"):
        int8(*given)


@pytest.mark.integration
@pytest.mark.parametrize("route", ["compile", "export", "functional_call"])
@torch.no_grad()
def test_int8_refuses_float_weights_however_it_runs(route):
    torch.compiler.reset()
    given = inputs()
    int8 = voxelops.quantize(Calibrated(), [given])
    run = {
        "compile": lambda: torch.compile(int8, fullgraph=True, backend="eager"),
        "export": lambda: torch.export.export(int8, given).module(),
        "functional_call": lambda: (
            lambda *x: torch.func.functional_call(int8, int8.state_dict(), x)
        ),
    }[route]()
    assert torch.equal(run(*given), int8(*given))
    int8.body[0].weight.data = torch.randn(8, 8, 3, 3, 3).to(torch.int8)
    with pytest.raises((ValueError, RuntimeError), match="cannot follow this edit"):
        run(*given)


def test_a_used_model_and_its_copies_each_follow_their_own_weights():
    frozen, given = voxelops.freeze(Network()), inputs()
    before = frozen(*given)
    for twin in (copy.deepcopy(frozen), pickle.loads(pickle.dumps(frozen))):
        twin.body[0].weight.data.neg_()
        assert torch.equal(frozen(*given), before)
        assert not torch.equal(twin(*given), before)


def test_int8_refuses_an_average_of_parameters():
    int8 = voxelops.quantize(Calibrated(), [inputs()])
    with pytest.raises(RuntimeError, match="can't be cast"):
        [parameter.data.mul_(0.9) for parameter in int8.parameters()]


class Padded(Calibrated):
    def forward(self, given):
        return self.body(SparseTensor(*given, (9, 8, 7), 2, capacity=30)).features


@pytest.mark.pooled
@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("route", ["graph", "reduce-overhead"])
@torch.no_grad()
def test_a_cuda_graph_reads_live_tensors(cuda, monkeypatch, route, int8):
    torch.compiler.reset()
    model, given = Padded().to(cuda), tuple(t.contiguous() for t in inputs(cuda))
    frozen = voxelops.quantize(model, [given]) if int8 else voxelops.freeze(model)
    if route == "graph":
        frozen(given)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = frozen(given)
        run = lambda _: graph.replay() or out  # noqa: E731
    else:
        run = torch.compile(frozen, fullgraph=True, mode="reduce-overhead")
    assert ("to int8" in repr(frozen)) == int8
    results, replays, replay = [], [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda g: replays.append(replay(g)))
    for _ in range(4):  # a warm-up, the capture, and replays
        frozen.body[0].weight.data.neg_()
        frozen.body[1].running_mean.data.add_(0.1)
        results.append(run(given).clone())
        assert torch.equal(results[-1], frozen(given))
    assert not torch.equal(results[-1], results[-3])
    assert len(replays) >= 2

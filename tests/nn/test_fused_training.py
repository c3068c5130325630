"""In training the containers fuse a convolution with its norm, sum and ReLU, and nothing shows."""

import copy
import random
import weakref
from collections import Counter

import numpy as np
import pytest
import torch
from torch.nn import BatchNorm1d, LeakyReLU, ReLU
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import voxelops.compat.MinkowskiEngine as me
import voxelops.compat.spconv.pytorch as spconv
from tests.support import internals, references
from tests.support.networks import random_tensor
from voxelops import SparseTensor, nn
from voxelops.compat.MinkowskiEngine.modules.resnet_block import BasicBlock, Bottleneck
from voxelops.models import MinkUNet


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.counts[func.__name__.split(".")[0]] += 1
        return func(*args, **(kwargs or {}))


def apart(model):
    """A copy whose layers are called one by one, since each has a hook."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        layer.register_forward_hook(lambda *_: None)
    return model


def scrambled(model):
    for norm in model.modules():
        if isinstance(norm, BatchNorm1d):
            for values in norm.parameters():
                values.data.uniform_(-1, 1)
    return model


def step(model, x, steps=1):
    """The result, every gradient and every buffer."""
    for _ in range(steps):
        features = x.features.detach().requires_grad_()
        out = model(x.with_features(features)).features
        weights = torch.arange(out.numel(), device=out.device).view_as(out).double().sin()
        (out * weights.to(out.dtype)).sum().backward()
    return [out, features.grad, *(p.grad for p in model.parameters()), *model.buffers()]


def assert_as_apart(model, x, fused, steps=2):
    expected = step(apart(model), x, steps)
    with Ops() as ops:
        found = step(model, x, steps)
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)
    assert fused is None or ops.counts["normalized_conv"] == fused * steps
    return ops.counts


def unit(cin, cout, *after, size=3, **options):
    return [nn.SubMConv3d(cin, cout, size, **options), BatchNorm1d(cout), *after]


def block(cin, cout):
    body = nn.SparseSequential(*unit(cin, cout, ReLU(inplace=True)), *unit(cout, cout))
    shortcut = None if cin == cout else nn.SparseSequential(*unit(cin, cout, size=1))
    return [nn.Residual(body, shortcut), ReLU(inplace=True)]


def network(*layers, device="cpu"):
    return scrambled(nn.SparseSequential(*layers)).to(device, torch.float64)


def dense_step(conv, norm, x):
    """`step` for ReLU(norm(conv(x)) + x), by torch's dense layers in float64."""
    leaves = [x.features, conv.weight, conv.bias, norm.weight, norm.bias]
    leaves = [leaf.detach().cpu().double().requires_grad_() for leaf in leaves]
    features, weight, bias, scale, shift = leaves
    at = tuple(x.coords.cpu().long().T)
    volume = features.new_zeros(2, *x.spatial_shape, features.shape[1]).index_put(at, features)
    sums = torch.conv3d(volume.movedim(-1, 1), weight, bias, padding=1, groups=conv.groups)
    sums = sums.movedim(1, -1)[at]
    # The norm sees the sums as they are stored.
    sums = sums + (sums.to(x.dtype).double() - sums).detach()
    running = norm.running_mean.cpu().double(), norm.running_var.cpu().double()
    before = torch.nn.functional.batch_norm(sums, *running, scale, shift, True) + features
    return before, leaves, running


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("channels", "groups", "count"),
    [(16, 1, 290), (20, 1, 33), (3, 1, 7), (72, 1, 70), (12, 2, 64), (8, 8, 45)],
)
def test_values_against_dense_torch(device, dtype, channels, groups, count, monkeypatch):
    monkeypatch.setattr(nn.SubMConv3d, "wants_tf32", lambda _: False)
    x = random_tensor(device, channels=channels, count=count).to(dtype)
    conv, norm = unit(channels, channels, groups=groups)
    wide = torch.promote_types(dtype, torch.float32)
    body = nn.SparseSequential(conv.to(dtype), norm.to(wide))
    model = scrambled(nn.SparseSequential(nn.Residual(body), ReLU())).to(device)
    before, leaves, running = dense_step(conv, norm, x)
    with Ops() as ops:
        out, *grads, mean, variance, batches = (t.cpu() for t in step(model, x))
    assert ops.counts["normalized_conv"] == 1
    assert ops.counts["threshold_backward"] == 0
    weights = torch.arange(out.numel()).view_as(out).double().sin().to(dtype)
    # With our signs, since rounding may put a value on the other side of zero.
    (before * (out > 0) * weights).sum().backward()
    expected = [before.relu(), *(leaf.grad for leaf in leaves), *running]
    size = max(leaves[3].grad.abs().max(), leaves[1].grad.abs().max())
    for at, (found, wanted) in enumerate(zip([out, *grads, mean, variance], expected, strict=True)):
        # The bias's gradient is zero, but for the rounding of terms as large as the others'.
        limit = torch.finfo(dtype).eps * (4 if dtype.itemsize == 2 else 64)
        limit *= float(size if at == 3 else wanted.detach().abs().max())
        torch.testing.assert_close(found.double(), wanted, rtol=0, atol=limit)
    assert batches == 1


def test_every_instruction_set(isa):
    x = random_tensor("cpu", count=400)
    assert_as_apart(network(*unit(4, 32, ReLU()), *block(32, 20)), x, 4)
    model = network(*unit(4, 32, ReLU()), *block(32, 20)).float()
    x = x.to(torch.float32)
    torch.testing.assert_close(step(apart(model), x), step(model, x), rtol=1e-3, atol=1e-3)


def random_layers(rng, channels, depth=0):
    layers = []
    for _ in range(rng.randint(1, 4)):
        blocks = ["nested", "residual", "residual"] if depth < 2 else []
        kind = rng.choice(["unit", "unit", "unit", "other", *blocks])
        if kind == "unit":
            settings = {
                "affine": rng.random() < 0.8,
                "track_running_stats": rng.random() < 0.8,
                "momentum": rng.choice([0.1, 0.5, None]),
                "eps": rng.choice([1e-5, 1e-2]),
            }
            conv = nn.SubMConv3d(channels, channels, rng.choice([1, 3]), bias=rng.random() < 0.5)
            layers += [conv, BatchNorm1d(channels, **settings).train(rng.random() < 0.9)]
        elif kind == "other":
            layers.append(rng.choice([torch.nn.Tanh(), torch.nn.Identity(), BatchNorm1d(channels)]))
        elif kind == "nested":
            layers.append(nn.SparseSequential(*random_layers(rng, channels, depth + 1)))
        else:
            body = [*random_layers(rng, channels, depth + 1), *unit(channels, channels)]
            shortcuts = [None, None, torch.nn.Linear(channels, channels), torch.nn.Tanh()]
            shortcuts.append(nn.SparseSequential(*unit(channels, channels, size=1)))
            layers.append(nn.Residual(nn.SparseSequential(*body), rng.choice(shortcuts)))
        layers += rng.choice([[], [ReLU()], [ReLU()], [LeakyReLU(0.2)], [torch.nn.ReLU6()]])
    return layers


@pytest.mark.parametrize("seed", range(25))
def test_random_networks(seed):
    model = network(*unit(4, 4), *random_layers(random.Random(seed), 4))
    for parameter in model.parameters():
        parameter.requires_grad_(torch.rand(()).item() < 0.9)
    assert assert_as_apart(model, random_tensor("cpu", seed=seed), None)["normalized_conv"] > 0


def test_a_unet_keeps_less_for_the_backward_pass(device):
    def kept(model):
        sizes = {}

        def pack(tensor):
            if tensor.ndim == 2 and tensor.dtype != torch.int32:
                sizes[tensor.data_ptr()] = tensor.nbytes
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            out = model(x)
        assert out.features.requires_grad
        return sum(sizes.values())

    x = random_tensor(device, shape=(8, 8, 8), count=200)
    model = scrambled(MinkUNet(4, 3, (8, 8))).to(device, torch.float64)
    assert assert_as_apart(model, x, 12, steps=1)["native_batch_norm"] == 0
    assert kept(model) < 0.75 * kept(apart(model))


@pytest.mark.parametrize("retain", [False, True])
def test_the_sums_go_before_the_weights_gradient_comes(retain):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            out = func(*args, **(kwargs or {}))
            if func.__name__.startswith("normalized_conv"):
                self.sums = weakref.ref(out[1].untyped_storage())
            elif func.__name__.startswith("sparse_conv_gradient"):
                self.was_kept = self.sums() is not None
            return out

    model = network(*unit(4, 4, ReLU()))
    with Watch() as watch:
        loss = model(random_tensor("cpu")).features.sum()
        first = torch.autograd.grad(loss, model[0].weight, retain_graph=retain)
    assert watch.was_kept == retain
    if retain:
        assert torch.equal(*first, *torch.autograd.grad(loss, model[0].weight))


@pytest.mark.parametrize("library", [spconv, internals.mmcv_layers], ids=["spconv", "mmcv"])
def test_drop_ins(device, library):
    x = random_tensor(device)
    x = library.SparseConvTensor(x.features, x.coords, list(x.spatial_shape), 2)
    convs = [
        library.SubMConv3d(4, 6, 3, indice_key="same"),
        library.SparseConv3d(6, 6, 3, 2, 1, indice_key="down"),
        library.SubMConv3d(6, 6, 1),
        library.SparseInverseConv3d(6, 6, 3, indice_key="down"),
    ]
    blocks = [library.SparseSequential(conv, BatchNorm1d(6), ReLU()) for conv in convs]
    assert_as_apart(scrambled(library.SparseSequential(*blocks)).to(device, x.dtype), x, 4)


def test_layers_that_wrap_torchs():
    x = random_tensor("cpu")
    layers = me.MinkowskiConvolution(4, 5, 3, dimension=3), me.MinkowskiBatchNorm(5)
    assert_as_apart(network(*layers, me.MinkowskiReLU()), me.SparseTensor(x.features, x.coords), 1)
    layers = spconv.SubMConv3d(4, 5, 3), spconv.SparseBatchNorm(5), spconv.SparseReLU()
    assert_as_apart(network(*layers), random_tensor("cpu", library=spconv), 1)


@pytest.mark.parametrize(("kind", "units"), [(BasicBlock, 2), (Bottleneck, 3)])
def test_minkowski_engines_blocks(kind, units):
    x, wide = random_tensor("cpu"), 3 * kind.expansion
    layers = me.MinkowskiConvolution(4, wide, 1, 2, dimension=3), me.MinkowskiBatchNorm(wide)
    first = kind(4, 3, stride=2, downsample=torch.nn.Sequential(*layers), dimension=3)
    model = scrambled(torch.nn.Sequential(first, kind(wide, 3, dimension=3))).double()
    model[1].relu = me.MinkowskiELU()
    counts = assert_as_apart(model, me.SparseTensor(x.features, x.coords), 2 * units + 1)
    assert counts["threshold_backward"] == 0


def test_duplicate_sites_count_as_often_as_they_come():
    x = random_tensor("cpu")
    twice = [torch.cat([rows, rows[:9]]) for rows in (x.features, x.coords)]
    model = network(
        *(spconv.SubMConv3d(4, 5, 3), BatchNorm1d(5), ReLU()),
        *(spconv.SparseConv3d(5, 5, 3, 2, 1, indice_key="down"), BatchNorm1d(5), ReLU()),
        *(spconv.SparseInverseConv3d(5, 5, 3, indice_key="down"), BatchNorm1d(5), ReLU()),
    )
    assert_as_apart(model, spconv.SparseConvTensor(*twice, x.spatial_shape, 2), 1)


def test_a_sum_on_other_sites_is_their_union():
    body = nn.SparseSequential(nn.SparseConv3d(4, 4, 3, padding=1), BatchNorm1d(4))
    assert_as_apart(network(nn.Residual(body), ReLU()), random_tensor("cpu"), 1)


def test_a_norm_that_both_branches_share():
    norm = BatchNorm1d(4)
    branches = [nn.SparseSequential(nn.SubMConv3d(4, 4, 3), norm) for _ in range(2)]
    assert_as_apart(network(nn.Residual(*branches)), random_tensor("cpu"), 2)


class Doubled(BatchNorm1d):
    def forward(self, input):
        return 2 * super().forward(input)


class Clips(nn.SparseModule):
    """It edits its input in a way that autograd cannot see."""

    def forward(self, x):
        x.features.data.clamp_(max=0.3)
        return x


def test_subclasses_and_edits_are_honoured():
    x = random_tensor("cpu")
    assert_as_apart(network(nn.SubMConv3d(4, 4, 3), Doubled(4), ReLU()), x, 0)
    assert_as_apart(network(nn.SubMConv3d(4, 4, 3), torch.nn.SyncBatchNorm(4), ReLU()), x, 0)
    body = nn.SparseSequential(Clips(), *unit(4, 4))
    assert_as_apart(network(*unit(4, 4), nn.Residual(body), *unit(4, 4)), x, 3)


HOOKS = ["forward_pre", "forward", "full_backward_pre", "full_backward"]


@pytest.mark.filterwarnings("ignore:.*backward hook")
@pytest.mark.parametrize("kind", HOOKS)
def test_hooks_are_called(kind):
    x, calls = random_tensor("cpu"), []
    for at in (1, 2):
        model = network(*unit(4, 4, ReLU()))
        getattr(model[at], f"register_{kind}_hook")(lambda layer, *_: calls.append(layer))
        step(model, x)
        assert calls.pop() is model[at]
        assert not calls
    model = network(*unit(4, 4, ReLU()))
    register = getattr(torch.nn.modules.module, f"register_module_{kind}_hook")
    with register(lambda layer, *_: calls.append(layer)):
        step(model, x)
    assert model[1] in calls
    assert model[2] in calls


def test_second_derivatives(device):
    x = random_tensor(device, count=20)
    model = network(*unit(4, 4, LeakyReLU(0.1)), *block(4, 4), *block(4, 3), device=device)

    def penalized(model):
        features = x.features.detach().requires_grad_()
        out = model(x.with_features(features)).features
        leaves = [features, *model.parameters()]
        grads = torch.autograd.grad(out.sin().sum(), leaves, create_graph=True)
        return grads, torch.autograd.grad(sum(grad.square().sum() for grad in grads), leaves)

    torch.testing.assert_close(penalized(apart(model)), penalized(model), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_give_the_same_bits(reentrant):
    x = random_tensor("cpu").to(torch.float32)
    model = network(*unit(4, 8, ReLU()), *block(8, 8), *block(8, 8)).float()

    class Checkpointed(nn.SparseModule):
        def forward(self, x):
            def run(features):
                return self.inner(x.with_features(features)).features

            return x.with_features(checkpoint(run, x.features, use_reentrant=reentrant))

    outer = Checkpointed()
    outer.inner = copy.deepcopy(model)
    compared = 2 + len([*model.parameters()])
    torch.testing.assert_close(step(outer, x)[:compared], step(model, x)[:compared], rtol=0, atol=0)


def test_autocast(device):
    x = random_tensor(device, count=200).to(torch.float32)
    model = network(*unit(4, 16, ReLU()), *block(16, 16), device=device).float()
    exact = step(copy.deepcopy(model).double(), x.to(torch.float64))
    with torch.autocast(device.type, torch.bfloat16):
        unfused, fused = step(apart(model), x), step(model, x)
    assert [t.dtype for t in fused] == [t.dtype for t in unfused]
    errors = [(one[0] - exact[0]).abs().mean() for one in (fused, unfused)]
    assert errors[0] < 1.1 * errors[1]


def test_a_large_mean_costs_no_digits(device):
    x = random_tensor(device, count=400).to(torch.float32)
    model = nn.SparseSequential(*unit(4, 16, size=1)).to(device)
    model[0].bias.data.fill_(3000.1)
    model[0].weight.data[0] = 0
    sums = model[0](x).features.double()
    expected = (sums - sums.mean(0)) / (sums.var(0, correction=0) + 1e-5).sqrt()
    found = model(x).features
    torch.testing.assert_close(found[:, 1:].double(), expected[:, 1:], rtol=0, atol=1e-3)
    assert not found[:, 0].any()


def test_values_that_are_not_finite(device):
    x = random_tensor(device)
    model = network(*unit(4, 4, ReLU(), size=1), device=device)
    out = model(x).features
    # A loss scaler's infinity stops at a closed ReLU.
    out.backward(torch.where(out > 0, 1.0, torch.inf).double())
    assert all(p.grad.isfinite().all() for p in model.parameters())
    x.features[3, 0] = torch.nan
    assert model(x).features.isnan().all()
    assert model[1].running_mean.isnan().all()


def test_torch_still_refuses_what_it_did(device):
    model = network(*unit(4, 4, ReLU()), device=device)
    one = SparseTensor(torch.ones(1, 4).double(), torch.zeros(1, 4).int(), (2, 2, 2)).to(device)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        model(one)
    none = SparseTensor(one.features[:0], one.coords[:0], (2, 2, 2), 1)
    assert model(none).features.shape == (0, 4)
    with pytest.raises(RuntimeError, match="running_mean"):
        network(nn.SubMConv3d(4, 4, 3), BatchNorm1d(5), device=device)(random_tensor(device))


def test_any_thread_count_gives_the_same_bits(threads):
    coords = references.random_sites(np.random.default_rng(0), (20, 20, 20), 6000)
    x = SparseTensor(torch.randn(len(coords), 4), coords, (20, 20, 20), 2)
    model, results = network(*unit(4, 32, ReLU()), *block(32, 48)).float(), []
    for count in (1, 2, 5):
        threads(count)
        results.append(step(copy.deepcopy(model), x))
        torch.testing.assert_close(results[-1], results[0], rtol=0, atol=0)

"""What the one core gives the native layers and each drop-in alike."""

import copy
import dataclasses
import gc
import pickle
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.nn import BatchNorm1d, ReLU, Sequential
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import voxelops.compat.spconv.pytorch as spconv
from tests.support import internals
from tests.support.lattices import random_rows
from tests.support.networks import trained
from voxelops import SparseTensor, VoxelGrid, freeze, gather, nn, voxelize
from voxelops.compat import MinkowskiEngine as ME
from voxelops.compat import torchsparse
from voxelops.sparse import SparseConvBase

mmcv = SimpleNamespace(
    **vars(internals.drop_in("mmcv.ops.sparse_conv")),
    **vars(internals.drop_in("mmcv.ops.sparse_modules")),
)


def gridded(library, **key):
    return library.SparseSequential(
        library.SubMConv3d(2, 3, 3),
        library.SparseConv3d(3, 4, 3, 2, 1, **key),
        library.SparseSequential(library.SubMConv3d(4, 4, 3), BatchNorm1d(4), ReLU()),
        library.SparseInverseConv3d(4, 2, 3, **key),
    )


def minkowski():
    conv = partial(ME.MinkowskiConvolution, dimension=3)
    middle = Sequential(conv(4, 4, 3), ME.MinkowskiBatchNorm(4), ME.MinkowskiReLU())
    back = ME.MinkowskiConvolutionTranspose(4, 2, 3, 2, dimension=3)
    return Sequential(conv(2, 3, 3), conv(3, 4, 3, 2), middle, back)


def torchsparse_net():
    layers = torchsparse.nn
    middle = Sequential(layers.Conv3d(4, 4), layers.BatchNorm(4), layers.ReLU())
    back = layers.Conv3d(4, 2, 3, 2, transposed=True)
    return Sequential(layers.Conv3d(2, 3), layers.Conv3d(3, 4, 3, 2), middle, back)


def on_grid(cls):
    def make(features, coords, **options):
        moved = torch.where(coords[:, :1] < 0, coords, coords + 3)
        moved[:, 0] = coords[:, 0]
        return cls(features, moved, (7, 7, 7), 2, **options)

    return make


# Each one's U-Net of four parts, and its tensor.
LIBRARIES = {
    "native": (partial(gridded, nn), on_grid(SparseTensor)),
    "unbounded": (partial(gridded, nn), partial(SparseTensor, batch_size=2)),
    "spconv": (partial(gridded, spconv, indice_key="a"), on_grid(spconv.SparseConvTensor)),
    "mmcv": (partial(gridded, mmcv, indice_key="a"), on_grid(spconv.SparseConvTensor)),
    "MinkowskiEngine": (minkowski, partial(ME.SparseTensor, batch_size=2)),
    "torchsparse": (
        torchsparse_net,
        lambda f, coords, **more: torchsparse.SparseTensor(
            f, coords.roll(-1, 1), batch_size=2, **more
        ),
    ),
}
every_library = pytest.mark.parametrize("name", LIBRARIES)


def network(name, device="cpu"):
    return trained(LIBRARIES[name][0]()).to(device)


def tensor(name, device="cpu", capacity=None, seed=0):
    coords, features = (t.to(device) for t in random_rows(seed=seed))
    if capacity is None:
        return LIBRARIES[name][1](features, coords)
    features = torch.nn.functional.pad(features, (0, 0, 0, 80 - len(coords)), value=torch.nan)
    coords = torch.nn.functional.pad(coords, (0, 0, 0, 80 - len(coords)), value=-1)
    return LIBRARIES[name][1](features, coords, capacity=capacity)


def values(x):
    return x.features, x.C if hasattr(x, "C") else x.coords


@every_library
def test_a_capacity_gives_the_ordinary_bits_or_reports_an_overflow(device, name):
    model = network(name, device)
    assert isinstance(model[0], SparseConvBase)
    for part in (model[:3], model):
        y = part(tensor(name, device, 300))
        assert not y.overflow
        assert len(y.features) == (80 if part is model else 300)
        assert_close(values(y.trimmed()), values(part(tensor(name, device))), rtol=0, atol=0)
    y = model(tensor(name, device, 5))
    assert y.overflow
    with pytest.raises(ValueError, match="needs a capacity of"):
        y.trimmed()
    with pytest.raises(ValueError, match="is in training mode"):
        model.train()(tensor(name, device, 300))


@every_library
@pytest.mark.parametrize("max_voxels", [26, 27])
def test_an_overflow_of_voxelize_survives_any_copy(device, name, max_voxels):
    points = torch.cartesian_prod(*[torch.arange(3.0)] * 3).to(device)
    grid = VoxelGrid((1, 1, 1), (0, 0, 0, 4, 4, 4))
    voxels = voxelize(points, grid, 1, max_voxels, reduce="mean", pad=True)
    coords = torch.tensor(voxels.coords[:, [0, 3, 2, 1]].tolist(), device=device)
    model = network(name, device)
    for part in (model[:0], model[:1], model[:2], model):
        y = part(LIBRARIES[name][1](voxels.features[:, :2].double(), coords, capacity=99))
        assert bool(y.overflow) == (max_voxels == 26)
        if max_voxels == 26:
            with pytest.raises(ValueError, match="more voxels than max_voxels"):
                y.trimmed()


@every_library
@pytest.mark.cuda
@pytest.mark.pooled
@torch.no_grad()
def test_a_cuda_graph_replays_on_other_sites(name):
    model, make = network(name, "cuda"), LIBRARIES[name][1]
    first, second = ([t[:50].cuda() for t in random_rows(seed=seed)] for seed in (0, 1))
    model(make(*first[::-1], capacity=300))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = model(make(*first[::-1], capacity=300))
    for static, other in zip(first, second, strict=True):
        static.copy_(other)
    graph.replay()
    assert torch.equal(y.features, model(make(*second[::-1])).features)


TRIPS = {
    "replace": dataclasses.replace,
    "pytree": lambda x: pytree.tree_map_only(torch.Tensor, torch.clone, x),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "deepcopy": copy.deepcopy,
}


@every_library
@pytest.mark.parametrize("capacity", [None, 300, 5])
@pytest.mark.parametrize("trip", TRIPS)
@torch.no_grad()
def test_a_copy_keeps_the_way_back_and_any_overflow(name, capacity, trip):
    model = network(name)
    y = model[2:](TRIPS[trip](model[:2](tensor(name, capacity=capacity))))
    assert bool(y.overflow) == (capacity == 5)
    if capacity != 5:
        assert_close(values(y.trimmed()), values(model(tensor(name))), rtol=0, atol=0)


@every_library
@pytest.mark.parametrize("how", ["to", "pytree"])
def test_another_device_keeps_the_way_back(cuda, name, how):
    model = network(name)
    middle, expected = model[:2](tensor(name)), model(tensor(name))
    if how == "to" and hasattr(middle, "to"):
        middle = middle.to(cuda)
    else:
        middle = pytree.tree_map_only(torch.Tensor, lambda leaf: leaf.to(cuda), middle)
    assert_close([t.cpu() for t in values(model[2:].to(cuda)(middle))], values(expected))


@pytest.fixture(scope="module")
def mesh():
    from torch.distributed.device_mesh import init_device_mesh

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    torch.distributed.destroy_process_group()


@every_library
@pytest.mark.integration
def test_each_layer_under_fsdp2(mesh, name):
    fsdp = pytest.importorskip("torch.distributed.fsdp")
    model = network(name).train()
    sharded = copy.deepcopy(model)
    policy = fsdp.MixedPrecisionPolicy(torch.float64, output_dtype=torch.float64)
    for layer in (*sharded, sharded):
        fsdp.fully_shard(layer, mesh=mesh, mp_policy=policy)
    results = [part(tensor(name)) for part in (sharded, model)]
    assert_close(*map(values, results))
    for y in results:
        y.features.sin().sum().backward()
    assert_close(
        [p.grad.full_tensor() for p in sharded.parameters()], [p.grad for p in model.parameters()]
    )


@every_library
@torch.no_grad()
def test_a_kept_input_holds_no_map(name):
    """MinkowskiEngine's manager and mmcv's `indice_dict` keep the rows of later levels."""

    def tensor_bytes():
        gc.collect()
        tensors = (t for t in gc.get_objects() if type(t) is torch.Tensor)
        return sum({t.data_ptr(): t.nbytes for t in tensors if not t.is_meta}.values())

    model, x = network(name), tensor(name)
    before = tensor_bytes()
    for _ in range(3):
        model(x.detach())
        model(x)
    assert tensor_bytes() - before <= (3 if name == "mmcv" else 2) * values(x)[1].nbytes


@every_library
@torch.no_grad()
def test_a_result_keeps_its_maps(name):
    model = network(name)
    y = model[:3](tensor(name))
    with torch.profiler.profile() as profile:
        model[2:](y)
    called = {event.name for event in profile.events() if event.name.startswith("voxelops::")}
    assert "voxelops::reverse_table" in called
    assert not [name for name in called if "map" in name]


class Chain(torch.nn.Module):
    def __init__(self, first, second):
        super().__init__()
        self.first, self.second = first, second

    def forward(self, x):
        return self.second(self.first(x))


@every_library
def test_freezing_checks_a_trace_before_any_call(name):
    with internals.tracer_that_drops_layers():
        frozen = freeze(Chain(*network(name)[:2]))
    assert "gave different results" in frozen.extra_repr()


@every_library
def test_padding_never_enters_a_norm_that_is_called_by_hand(device, name):
    y, linear = network(name, device)[0](tensor(name, device, 300)), torch.nn.Linear(3, 3)
    norm = BatchNorm1d(3, track_running_stats=False).to(device, torch.float64).eval()
    own = getattr(y, "F", y.features)
    for rows in (own, linear.to(own)(own).relu(), torch.cat([own, own], 1)[:, 1:4]):
        with pytest.raises(ValueError, match="padding would enter"):
            norm(rows)
    assert_close(norm(own[y.batch_indices() >= 0]), norm(y.trimmed().features))
    assert type(pickle.loads(pickle.dumps(own))) is torch.Tensor
    picked = gather(y.features, torch.arange(len(own), device=device))
    (gradient,) = torch.autograd.grad(picked.sum(), y.features)
    assert gradient.unique().tolist() == [1]

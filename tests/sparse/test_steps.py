"""A SparseTensor keeps the strided steps that inverse layers undo, whoever rebuilds it."""

import copy
import sys

import pytest
import torch
from torch.testing import assert_close
from torch.utils import _pytree as pytree

from tests.support.networks import random_tensor, unet

TRIPS = {
    "flatten": lambda x: pytree.tree_unflatten(*pytree.tree_flatten(x)),
    "in a container": lambda x: pytree.tree_map(lambda leaf: leaf, {"a": [x, 3]})["a"][0],
    "clone": lambda x: pytree.tree_map_only(torch.Tensor, torch.clone, x),
    "detach": lambda x: pytree.tree_map_only(torch.Tensor, torch.detach, x),
    "with paths": lambda x: pytree.tree_map_with_path(lambda _, leaf: leaf, x),
    "twice": lambda x: pytree.tree_map(lambda v: v, pytree.tree_map(lambda v: v, x)),
    "copy": copy.copy,
    "to": lambda x: x.to(torch.float64),
    "through the host": lambda x: x.to("cpu").to(x.features.device),
}


@pytest.mark.parametrize("name", TRIPS)
def test_a_round_trip(device, name):
    model, x = unet().to(device), random_tensor(device)
    y, expected = model[5:](TRIPS[name](model[:5](x))), model(x)
    assert torch.equal(y.coords, x.coords)
    assert_close(y.features, expected.features)


def test_reordered_rows_find_the_same_way_back():
    model = unet()
    middle = model[:5](random_tensor("cpu"))
    moved = pytree.tree_map_only(torch.Tensor, lambda leaf: leaf.flip(0), middle)
    assert_close(model[6](moved).features, model[6](middle).features)


@pytest.fixture
def _one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.integration
@pytest.mark.usefixtures("_one_rank")
@pytest.mark.parametrize("option", ["find_unused_parameters", "static_graph"])
def test_an_encoder_and_a_decoder_under_ddp(option):
    model, x = unet(), random_tensor("cpu")
    twin = copy.deepcopy(model)
    encoder, decoder = (
        torch.nn.parallel.DistributedDataParallel(part, **{option: True})
        for part in (twin[:5], twin[5:])
    )
    for _ in range(2):
        actual, expected = decoder(encoder(x)), model(x)
        assert torch.equal(actual.coords, x.coords)
        assert_close(actual.features, expected.features)
        for y in (actual, expected):
            y.features.sin().sum().backward()
        assert_close(*([p.grad for p in m.parameters()] for m in (twin, model)))

"""Hash tables, sorting, gather and scatter, beside plain torch in its deterministic mode."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

import voxelops
from benchmarks.harness import Call, Case, copy_floor
from benchmarks.workloads import WORKLOADS

MILLION = 1_000_000


def deterministic(call: Call) -> object:
    """Run a GPU baseline under the guarantee that our ops give."""
    torch.use_deterministic_algorithms(True)
    # That mode would also fill each new tensor with NaN, which is no part of the work.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        return call()
    finally:
        torch.use_deterministic_algorithms(False)


def on_device(case: Case, device: torch.device, gpu_target: float = 2.0) -> Iterator[Case]:
    """The rows of a one-thread case: itself and both sides on two threads, or the GPU's."""
    if device.type == "cpu":
        yield case
        yield replace(case, target=None, threads=2, peer_threads=2)
    else:
        target = gpu_target if case.target else None
        yield replace(case, peer=case.peer and partial(deterministic, case.peer), target=target)


def torch_dynamic_scatter(features: Tensor, coords: Tensor) -> tuple[Tensor, Tensor]:
    depth, height, width = WORKLOADS["street"].grid.shape
    batch, z, y, x = coords.long().unbind(1)
    keys, inverse = (((batch * depth + z) * height + y) * width + x).unique(return_inverse=True)
    out = features.new_zeros(len(keys), features.shape[1])
    out.scatter_reduce_(
        0, inverse[:, None].expand_as(features), features, "amax", include_self=False
    )
    return out, keys


def torch_lookup(keys: Tensor, values: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    ordered, order = keys.sort()
    places = torch.searchsorted(ordered, queries).clamp_(max=len(keys) - 1)
    return values[order[places]], ordered[places] == queries


def table_lookup(keys: Tensor, values: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    table = voxelops.HashTable(keys.dtype, values.dtype, device=keys.device)
    table.insert(keys, values)
    return table.query(queries)


def scatter_cases(device: torch.device) -> Iterator[Case]:
    street = WORKLOADS["street"]
    coords = voxelops.voxel_coords(street.points.to(device), street.grid)
    coords = coords[coords[:, 0] >= 0]
    coords = coords[torch.arange(200_000, device=device) % len(coords)]
    features = torch.randn(len(coords), 64, device=device)
    ours = partial(voxelops.dynamic_scatter, features, coords)
    peer = partial(torch_dynamic_scatter, features, coords)
    reduced = ours()[0]
    torch.testing.assert_close(reduced, peer()[0], rtol=0, atol=0)
    floor = copy_floor(features, coords, reduced)
    yield Case("dynamic_scatter max", ours, "torch", peer, floor, 2.0)

    leaf, grad = features.clone().requires_grad_(), torch.randn_like(reduced)
    yield Case(
        "dynamic_scatter max with backward",
        lambda: torch.autograd.grad(voxelops.dynamic_scatter(leaf, coords)[0], leaf, grad),
        "torch",
        lambda: torch.autograd.grad(torch_dynamic_scatter(leaf, coords)[0], leaf, grad),
        copy_floor(features, coords, reduced, grad, features),
        3.0,
    )


def sort_case(device: torch.device) -> Case:
    keys = torch.randint(-(2**31), 2**31, (MILLION,), dtype=torch.int32, device=device)
    ours, peer = partial(voxelops.sort_by_key, keys), partial(keys.sort, stable=True)
    torch.testing.assert_close(ours(), tuple(peer()), rtol=0, atol=0)
    return Case("sort_by_key int32", ours, "torch", peer, copy_floor(keys, *ours()), 1.5)


def table_case(device: torch.device) -> Case:
    keys, values = torch.randint(-(2**62), 2**62, (2, MILLION), device=device)
    inputs = keys, values, keys[torch.randperm(MILLION, device=device)]
    ours, peer = partial(table_lookup, *inputs), partial(torch_lookup, *inputs)
    torch.testing.assert_close(ours(), peer(), rtol=0, atol=0)
    return Case(
        "HashTable insert and query", ours, "torch", peer, copy_floor(*inputs, *ours()), 3.0
    )


def gather_case(device: torch.device) -> Case:
    features = torch.randn(8, 128, 16384, device=device)
    index = torch.randint(16384, (8, 4096), device=device)
    ours = partial(voxelops.gather_points, features, index)
    peer = partial(torch.gather, features, 2, index[:, None].expand(-1, 128, -1))
    torch.testing.assert_close(ours(), peer(), rtol=0, atol=0)
    return Case("gather_points", ours, "torch", peer, copy_floor(features, ours()), 1.5)


def cases(device: torch.device) -> Iterator[Case]:
    for case in scatter_cases(device):
        yield from on_device(case, device)
    yield from on_device(sort_case(device), device, gpu_target=1.0)
    yield from on_device(table_case(device), device)
    yield from on_device(gather_case(device), device)

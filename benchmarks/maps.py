"""3×3×3 kernel maps from unsorted coordinates, beside spconv or, on a GPU, plain torch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import voxelops
from benchmarks.harness import Case, copy_floor
from benchmarks.workloads import WORKLOADS


def torch_submanifold(coords: Tensor, shape: tuple[int, ...]) -> Tensor:
    steps = coords.new_tensor([(shape[1] + 2) * (shape[2] + 2), shape[2] + 2, 1]).long()
    keys = (coords[:, 1:] * steps).sum(1)
    offsets = (torch.cartesian_prod(*[torch.arange(-1, 2, device=keys.device)] * 3) * steps).sum(1)
    ordered, rows = keys.sort()
    wanted = keys + offsets[:, None]
    at = torch.searchsorted(ordered, wanted).clamp(max=len(keys) - 1)
    return torch.where(ordered[at] == wanted, rows[at], -1).int()


def spconv_map(coords: Tensor, shape: tuple[int, ...], stride: int) -> Any:
    from spconv.pytorch import ConvAlgo, ops

    window = [3] * 3, [stride] * 3, [1] * 3, [1] * 3, [0] * 3
    return ops.get_indice_pairs(coords, 1, list(shape), ConvAlgo.Native, *window, stride == 1)


def _links(k: int, out_coords: Tensor, pairs: Tensor, counts: Tensor) -> Tensor:
    """One offset's (input row, output site) pairs, by input row."""
    inputs, outputs = pairs[:, k, : counts[k]].long()
    return torch.column_stack([inputs, out_coords[outputs]])[inputs.argsort()]


def cases(device: torch.device) -> Iterator[Case]:
    for name, threads, target in [("kitti", 1, 4.0), ("street", 1, 4.0), ("street", 2, 7.0)]:
        coords, shape = WORKLOADS[name].voxels(device).coords, WORKLOADS[name].grid.shape
        for kind, label, stride in [("submanifold", "submanifold", 1), ("regular", "stride-2", 2)]:
            ours = partial(voxelops.kernel_map, coords, shape, 3, stride, 1, kind=kind)
            mapped = ours()
            floor = copy_floor(coords, mapped.neighbors)
            if device.type == "cpu":
                peer = partial(spconv_map, coords, shape, stride)
                theirs, mine = peer(), (mapped.out_coords, *mapped.pairs())
                # For a submanifold map spconv counts only the offsets before the centre.
                for k in range(13 if stride == 1 else 27):
                    torch.testing.assert_close(_links(k, *mine), _links(k, *theirs))
                yield Case(f"{label} map, {name}", ours, "spconv", peer, floor, target, threads)
            elif (name, threads, stride) == ("street", 1, 1):
                peer = partial(torch_submanifold, coords, shape)
                torch.testing.assert_close(mapped.neighbors, peer())
                yield Case(f"{label} map, {name}", ours, "torch", peer, floor, 3.0)

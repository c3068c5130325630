"""MinkUNet-18 on a room of 150,000 voxels, maps included: beside spconv, and by the drop-ins."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

import voxelops
from benchmarks import twins
from benchmarks.conv import peer_layers
from benchmarks.harness import Case, sgemm_floor
from voxelops.models import MinkUNet

VOXELS, CLASSES = 150_000, 20


def room() -> Tensor:
    """Coloured points on the floor, the walls and the furniture of a room that stands askew."""
    torch.manual_seed(0)
    extent = torch.tensor([4.0, 3.4, 2.2])
    sizes = torch.cat([extent[None], torch.rand(6, 3) * 0.7 + 0.3])
    lows = torch.rand(7, 3) * (extent - sizes) * torch.tensor([1, 1, 0])
    areas = (sizes.prod(1, keepdim=True) / sizes).repeat_interleave(2, 1)
    areas[0, 5] = areas[1:, 4] = 0  # a scanner sees no ceiling and no underside
    face = torch.multinomial(areas.flatten(), 1_000_000, replacement=True)
    within = torch.rand(len(face), 3).scatter_(1, face[:, None] % 6 // 2, face[:, None] % 2 * 1.0)
    cos, sin = math.cos(0.4), math.sin(0.4)
    turn = torch.tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    xyz = (lows[face // 6] + within * sizes[face // 6]) @ turn + 0.003 * torch.randn(len(face), 3)
    return torch.cat([xyz, torch.rand_like(xyz)], 1)


@dataclass
class Network:
    model: torch.nn.Module
    tensor: Any
    features: Any
    inputs: tuple[Any, ...]

    def run(self, train: bool) -> Tensor:
        """On a new sparse tensor, so that every map is built again."""
        self.model.train(train).zero_grad()
        with torch.set_grad_enabled(train):
            logits: Tensor = self.features(self.model(self.tensor(*self.inputs)))
            if train:
                labels = torch.arange(len(logits), device=logits.device) % CLASSES
                torch.nn.functional.cross_entropy(logits, labels).backward()
        return logits.detach()


def networks(device: torch.device, count: int = VOXELS) -> dict[str, Network]:
    points = room()
    grid = voxelops.VoxelGrid.around(points, 0.02, multiple=16)
    voxels = voxelops.voxelize(points.to(device), grid, None, count, reduce="mean")
    assert len(voxels.coords) == count
    inputs = voxels.features[:, 3:].contiguous(), voxels.coords, grid.shape, 1
    model = MinkUNet(3, CLASSES, up=(256, 128, 96, 96), stem_kernel=5).to(device)
    libraries = {
        "spconv": twins.Spconv(peer_layers(device)),
        "MinkowskiEngine": twins.Minkowski(),
        "torchsparse": twins.TorchSparse(),
    }
    return {"voxelops": Network(model, voxelops.SparseTensor, attrgetter("features"), inputs)} | {
        name: Network(library.twin(model).to(device), library.tensor, library.features, inputs)
        for name, library in libraries.items()
    }


def cases(device: torch.device) -> Iterator[Case]:
    others = networks(device)
    native, on_cpu = others.pop("voxelops"), device.type == "cpu"
    with FlopCounterMode(display=False) as counter:
        native.run(False)
    for train, label in [(False, "MinkUNet-18 forward"), (True, "MinkUNet-18 training step")]:
        floor = sgemm_floor(counter.get_total_flops() * (3 if train else 1), native.inputs[0])
        ours, expected = partial(native.run, train), native.run(train)
        tolerance = (1e-3 if on_cpu else 5e-2) * float(expected.abs().max())
        for name, network in others.items():
            other = partial(network.run, train)
            torch.testing.assert_close(other(), expected, rtol=0, atol=tolerance)
            if name != "spconv":
                yield Case(f"{label}, {name} drop-in", other, "native layers", ours, floor, 1 / 1.1)
            elif on_cpu:
                yield Case(label, ours, "spconv", other, floor, 2.5)
            else:
                yield Case(label, ours, "spconv-triton", other, floor)

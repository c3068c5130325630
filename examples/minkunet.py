"""MinkUNet: residual stages on the way down and up, with a skip connection at each level."""

from collections.abc import Sequence

import torch

import voxelops
from voxelops import SparseTensor, nn


def block(conv: torch.nn.Module, channels: int) -> nn.SparseSequential:
    return nn.SparseSequential(conv, torch.nn.BatchNorm1d(channels), torch.nn.ReLU(inplace=True))


def stage(cin: int, cout: int, blocks: int) -> nn.SparseSequential:
    layers = nn.SparseSequential()
    for width in [cin] + [cout] * (blocks - 1):
        body = block(nn.SubMConv3d(width, cout, 3, bias=False), cout)
        body.extend([nn.SubMConv3d(cout, cout, 3, bias=False), torch.nn.BatchNorm1d(cout)])
        shortcut = None
        if width != cout:
            projection = torch.nn.Linear(width, cout, bias=False)
            shortcut = torch.nn.Sequential(projection, torch.nn.BatchNorm1d(cout))
        layers.extend([nn.Residual(body, shortcut), torch.nn.ReLU(inplace=True)])
    return layers


class Level(nn.SparseModule):
    """Down to the inner levels and back. `down` lists their widths inwards, and `up` outwards."""

    def __init__(self, channels: int, down: Sequence[int], up: Sequence[int], blocks: int) -> None:
        super().__init__()
        halve = nn.SparseConv3d(channels, channels, 2, stride=2, bias=False, ceil_mode=True)
        self.inner = nn.SparseSequential(block(halve, channels), stage(channels, down[0], blocks))
        if len(down) > 1:
            self.inner.append(Level(down[0], down[1:], up[:-1], blocks))
        width = up[-2] if len(down) > 1 else down[0]
        self.inner.append(block(nn.SparseInverseConv3d(width, up[-1], 2, bias=False), up[-1]))
        self.merge = stage(up[-1] + channels, up[-1], blocks)

    def forward(self, x: SparseTensor) -> SparseTensor:
        out: SparseTensor = self.merge(voxelops.cat([self.inner(x), x]))
        return out


def minkunet(
    channels: int,
    classes: int,
    down: Sequence[int] = (32, 64, 128, 256),
    up: Sequence[int] = (256, 128, 96, 96),
    blocks: int = 2,
    stem: tuple[int, int] = (32, 5),
) -> nn.SparseSequential:
    """By default MinkUNet-18. `stem` has the first layer's width and kernel size."""
    first = block(nn.SubMConv3d(channels, *stem, bias=False), stem[0])
    levels = Level(stem[0], down, up, blocks)
    return nn.SparseSequential(first, levels, torch.nn.Linear(up[-1], classes))

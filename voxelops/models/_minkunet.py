"""MinkUNet: residual stages on the way down and up, with a skip connection at each level."""

from collections.abc import Sequence
from itertools import pairwise

import torch

from voxelops import nn
from voxelops._runtime import checks
from voxelops.models._blocks import activated, normalized
from voxelops.sparse import SparseTensor, cat


class MinkUNet(nn.SparseModule):
    """The U-Net of Choy, Gwak and Savarese (2019), which gives class scores for each input site.

    Args:
        in_channels: Of the input's features.
        classes: The channels of the result.
        widths: The stem's channels, then one number for each level down.
        up: The channels of each level on the way back; by default those on the way down.
        blocks: The residual blocks of each level, in each direction.
        stem_kernel: The size of the first convolution.

    MinkUNet-18 has the default widths, `up=(256, 128, 96, 96)` and `stem_kernel=5`.

    ```py
    x, point_voxel = SparseTensor.from_points(xyz, 0.05, colours)
    logits = MinkUNet(3, 20)(x).features[point_voxel]
    ```
    """

    def __init__(
        self,
        in_channels: int,
        classes: int,
        widths: Sequence[int] = (32, 32, 64, 128, 256),
        *,
        up: Sequence[int] | None = None,
        blocks: int = 2,
        stem_kernel: int = 3,
    ) -> None:
        super().__init__()
        widths, blocks = (
            checks.integers("widths", widths, None, 1),
            checks.integer("blocks", blocks, 1),
        )
        if len(widths) < 2:
            raise ValueError(f"widths must have the stem's and at least one level's, got {widths}")
        skips = widths[-2::-1]
        up = checks.integers("up", skips if up is None else up, len(skips), 1)
        self.stem = activated(nn.SubMConv3d(in_channels, widths[0], stem_kernel, bias=False))
        self.down = torch.nn.ModuleList(
            nn.SparseSequential(
                activated(nn.SparseConv3d(width, width, 2, stride=2, bias=False, ceil_mode=True)),
                *_stage(width, wider, blocks),
            )
            for width, wider in pairwise(widths)
        )
        self.up = torch.nn.ModuleList(
            activated(nn.SparseInverseConv3d(below, width, 2, bias=False))
            for below, width in zip((widths[-1], *up), up, strict=False)
        )
        self.merge = torch.nn.ModuleList(
            _stage(width + skip, width, blocks) for width, skip in zip(up, skips, strict=True)
        )
        # Unlike torch's Linear, a convolution rounds alike at any number of rows and threads.
        self.head = nn.SubMConv3d(up[-1], classes, 1)

    def forward(self, x: SparseTensor) -> SparseTensor:
        """[N, in_channels] features become [N, classes] logits, on the same sites."""
        levels = [self.stem(x)]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(cat([up(x), levels.pop()]))
        logits: SparseTensor = self.head(x)
        return logits


def _stage(in_channels: int, channels: int, blocks: int) -> nn.SparseSequential:
    layers = nn.SparseSequential()
    for width in [in_channels] + [channels] * (blocks - 1):
        body = activated(nn.SubMConv3d(width, channels, 3, bias=False))
        body.extend(normalized(nn.SubMConv3d(channels, channels, 3, bias=False)))
        shortcut = None
        if width != channels:
            shortcut = normalized(nn.SubMConv3d(width, channels, 1, bias=False))
        layers.extend([nn.Residual(body, shortcut), torch.nn.ReLU(inplace=True)])
    return layers

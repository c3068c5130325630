"""PointNet++'s layers, with the peer's state-dict keys."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from voxelops.compat.pointnet2_ops import pointnet2_utils


def build_shared_mlp(mlp_spec: Sequence[int], bn: bool = True) -> nn.Sequential:
    """A 1 × 1 convolution, a norm and a ReLU from each width to the next."""
    mlp = nn.Sequential()
    for before, after in pairwise(mlp_spec):
        norms = [nn.BatchNorm2d(after)] if bn else []
        mlp.extend(nn.Sequential(nn.Conv2d(before, after, 1, bias=not bn), *norms, nn.ReLU(True)))
    return mlp


class PointnetSAModuleMSG(nn.Module):
    """Set abstraction: `npoint` centres, or None for one, each pooling a ball of every radius."""

    def __init__(
        self,
        npoint: int | None,
        radii: Sequence[Any],
        nsamples: Sequence[Any],
        mlps: Sequence[list[int]],
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__()
        self.npoint, self.groupers, self.mlps = npoint, nn.ModuleList(), nn.ModuleList()
        for radius, nsample, widths in zip(radii, nsamples, mlps, strict=True):
            ball = pointnet2_utils.QueryAndGroup(radius, nsample, use_xyz)
            self.groupers.append(pointnet2_utils.GroupAll(use_xyz) if npoint is None else ball)
            widths[0] += 3 * use_xyz  # in the caller's list, as checkpoints' shapes may rely on
            self.mlps.append(build_shared_mlp(widths, bn))

    def forward(self, xyz: Tensor, features: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """The centres [B, npoint, 3] and their features [B, C, npoint]."""
        centres = None
        if self.npoint is not None:
            rows = pointnet2_utils.furthest_point_sample(xyz, self.npoint)
            centres = pointnet2_utils.gather_operation(xyz.mT, rows).mT.contiguous()
        scales = zip(self.groupers, self.mlps, strict=True)
        pooled = [mlp(group(xyz, centres, features)).max(3).values for group, mlp in scales]
        return centres, torch.cat(pooled, 1)


class PointnetSAModule(PointnetSAModuleMSG):
    """Set abstraction at one radius."""

    def __init__(
        self,
        mlp: list[int],
        npoint: int | None = None,
        radius: float | None = None,
        nsample: int | None = None,
        bn: bool = True,
        use_xyz: bool = True,
    ) -> None:
        super().__init__(npoint, [radius], [nsample], [mlp], bn, use_xyz)


class PointnetFPModule(nn.Module):
    """Feature propagation, from the three nearest `known` points, or from one for all if None."""

    def __init__(self, mlp: Sequence[int], bn: bool = True) -> None:
        super().__init__()
        self.mlp = build_shared_mlp(mlp, bn)

    def forward(
        self,
        unknown: Tensor,
        known: Tensor | None,
        unknow_feats: Tensor | None,
        known_feats: Tensor,
    ) -> Tensor:
        if known is None:
            features = known_feats.expand(-1, -1, unknown.shape[1])
        else:
            distances, rows = pointnet2_utils.three_nn(unknown, known)
            weights = nn.functional.normalize(1 / (distances + 1e-8), 1, 2)
            features = pointnet2_utils.three_interpolate(known_feats, rows, weights)
        if unknow_feats is not None:
            features = torch.cat([features, unknow_feats], 1)
        out: Tensor = self.mlp(features[..., None])
        return out[..., 0]

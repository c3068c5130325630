"""`torchsparse.nn.functional`, with the steps between points and voxels that SPVCNN takes."""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor

from voxelops import HashTable, scatter
from voxelops._ops.lookup import blend_rows
from voxelops._runtime import checks
from voxelops.compat.torchsparse import _versions
from voxelops.compat.torchsparse.nn import conv_config
from voxelops.compat.torchsparse.nn._conv import conv3d, spdownsample
from voxelops.compat.torchsparse.nn.conv_config import (
    Dataflow,
    clear_global_conv_config,
    get_default_conv_config,
    get_global_conv_config,
    set_conv_mode,
    set_downsample_mode,
    set_global_conv_config,
    set_kmap_mode,
)
from voxelops.compat.torchsparse.nn.utils import fapply
from voxelops.compat.torchsparse.tensor import SparseTensor
from voxelops.sparse.status import nan_after_fault

__all__ = [
    "Dataflow",
    "calc_ti_weights",
    "clear_global_conv_config",
    "conv3d",
    "conv_config",
    "get_default_conv_config",
    "get_global_conv_config",
    "global_avg_pool",
    "global_max_pool",
    "leaky_relu",
    "relu",
    "set_conv_mode",
    "set_downsample_mode",
    "set_global_conv_config",
    "set_kmap_mode",
    "silu",
    "spcount",
    "spcrop",
    "spdevoxelize",
    "spdownsample",
    "sphash",
    "sphashquery",
    "spvoxelize",
]

_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325 - 2**64, 0x100000001B3


def sphash(coords: Tensor, offsets: Tensor | None = None, *, version: str | None = None) -> Tensor:
    """torchsparse's int64 hash of [N, 4] rows: [N], or [K, N] with each of [K, 3] offsets added."""
    columns = list(_columns("coords", coords, 4))
    if offsets is not None:
        first = int((version or _versions.of_coords(coords)) == "2.1")
        for axis, steps in enumerate(_columns("offsets", offsets, 3), first):
            columns[axis] = columns[axis] + steps[:, None]
    hashes = torch.full_like(columns[1], _FNV_BASIS)
    for column in columns:
        hashes.bitwise_xor_(column & 0xFFFFFFFF).mul_(_FNV_PRIME)
    return (hashes >> 60 & 15) ^ (hashes & 2**60 - 1)


def _columns(name: str, rows: Tensor, count: int) -> Sequence[Tensor]:
    rows = checks.tensor(name, rows, checks.INTEGERS, f"N, {count}")
    if rows.shape[1] != count:
        raise ValueError(f"{name} must have {count} columns, got {rows.shape[1]}")
    return rows.T.contiguous().long().unbind()


def sphashquery(queries: Tensor, references: Tensor) -> Tensor:
    """Each query's first position in `references`, or -1."""
    queries = checks.tensor("queries", queries, (torch.int64,))
    references = checks.tensor("references", references, (torch.int64,), "N")
    table = HashTable(torch.int64, torch.int64, device=references.device)
    table.insert(references.flip(0), torch.arange(len(references), 0, -1, device=references.device))
    return table.query(queries.reshape(-1))[0].view(queries.shape) - 1


def spcount(coords: Tensor, num: int) -> Tensor:
    """int32 [num]: how often each row occurs in `coords`, where -1 is skipped."""
    index = checks.tensor("coords", coords, checks.INTEGERS, "N")
    return scatter(torch.ones_like(index, dtype=torch.float64), index, int(num)).int()


def spvoxelize(feats: Tensor, coords: Tensor, counts: Tensor) -> Tensor:
    """The sum of the points' features in each voxel `coords`, divided by its count."""
    wide = feats.to(torch.promote_types(feats.dtype, torch.float32))
    return (scatter(wide, coords, len(counts)) / counts.clamp(min=1)[:, None]).to(feats.dtype)


def calc_ti_weights(coords: Tensor, idx_query: Tensor, scale: float = 1) -> Tensor:
    """Trilinear weights, z fastest, which sum to 1 over the corners that are not -1.

    Like `idx_query`, they are [8, N] in 1.4 and [N, 8] in 2.1.
    """
    by_point = idx_query.shape[0] != 8
    if idx_query.shape == (8, 8):
        by_point = _versions.required(_versions.chosen()) == "2.1"
    cells = checks.tensor("coords", coords, None, "N, 3 or 4").detach()[:, :3].T / scale
    upper = cells - cells.floor()
    x, y, z = torch.stack([1 - upper, upper], 1)
    weights: Tensor = (x[:, None, None] * y[:, None] * z).flatten(0, 2)
    weights = weights.masked_fill((idx_query.T if by_point else idx_query) == -1, 0)
    weights = weights / (weights.sum(0) + 1e-8)
    return weights.T.contiguous() if by_point else weights


def spdevoxelize(feats: Tensor, coords: Tensor, weights: Tensor) -> Tensor:
    """Each point's weighted sum of its [N, 8] voxels, where -1 is skipped."""
    feats = checks.tensor("feats", feats, checks.FLOATS, "M, C")
    table = checks.tensor("coords", coords, checks.INTEGERS, "N, 8").clamp(-1, len(feats)).int()
    return blend_rows(feats, table, checks.tensor("weights", weights, checks.FLOATS).detach())


def _global_pool(x: SparseTensor, reduce: str) -> Tensor:
    pooled = scatter(x.feats, x.batch_indices(), x._batch_size(), reduce)
    return nan_after_fault(pooled, x._status_now())


def global_avg_pool(inputs: SparseTensor) -> Tensor:
    """[B, C]: each batch element's mean."""
    return _global_pool(inputs, "mean")


def global_max_pool(inputs: SparseTensor) -> Tensor:
    """[B, C]: each batch element's maximum."""
    return _global_pool(inputs, "max")


def relu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    """torch's, on the features."""
    return fapply(input, torch.nn.functional.relu, inplace)


def silu(input: SparseTensor, inplace: bool = True) -> SparseTensor:
    """torch's, on the features."""
    return fapply(input, torch.nn.functional.silu, inplace)


def leaky_relu(
    input: SparseTensor, negative_slope: float = 0.1, inplace: bool = True
) -> SparseTensor:
    """torch's, on the features."""
    return fapply(input, torch.nn.functional.leaky_relu, negative_slope, inplace)


def spcrop(
    input: SparseTensor,
    coords_min: Sequence[int] | None = None,
    coords_max: Sequence[int] | None = None,
) -> SparseTensor:
    """The sites from `coords_min` up to, and without, `coords_max`."""
    xyz = input.coords[:, :3] if input._batch_column() else input.coords[:, 1:]
    inside = torch.ones_like(xyz, dtype=torch.bool)
    for bound, holds in ((coords_min, torch.ge), (coords_max, torch.lt)):
        if bound is not None:
            inside &= holds(xyz, xyz.new_tensor(bound))
    kept = inside.all(1)
    if input.status is not None:
        coords = input.coords.masked_fill(~kept[:, None], -1)
        return dataclasses.replace(input, coords=coords, cmaps={}, kmaps={})
    return SparseTensor(input.feats[kept], input.coords[kept], input.stride, version=input.version)

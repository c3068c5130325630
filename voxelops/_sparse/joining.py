"""Sparse tensors joined along their channels or their batch."""

from collections.abc import Sequence

import torch

from voxelops import _kernels
from voxelops._ops.scatter import gather
from voxelops._runtime import cache, checks
from voxelops._sparse.padding import Capacity, Padding
from voxelops._sparse.sites import Sites, require_same
from voxelops._sparse.tensor import SparseTensor, checked_rows


def cat(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """The channels of tensors on equal sites, side by side."""
    first, *others = sites = _sites_of(tensors)
    for other in others:
        if (other.batch_size, other.shape) != (first.batch_size, first.shape):
            shapes = [(s.batch_size, *s.shape) for s in sites]
            raise ValueError(f"tensors must have one batch size and spatial shape, got {shapes}")
        require_same(
            first,
            other,
            "tensors must be on the same sites in the same order; layer(x, sites=y) gives y's",
        )
    out = tensors[0]._moved(torch.cat([x.features for x in tensors], 1), first, tensors[0]._steps)
    if out._padding is not None:
        out._padding = _with_reports(out._padding, tensors, sites)
    return out


def collate(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """The tensors' batches one after another, on the largest of their extents along each axis.

    Their capacities, if they have any, add up.
    """
    sites = _sites_of(tensors)
    sizes = [(len(s.shape), x.features.shape[1]) for s, x in zip(sites, tensors, strict=True)]
    if any(size != sizes[0] for size in sizes):
        raise ValueError(f"tensors must agree in their spatial axes and channels, got {sizes}")
    parts, batch_size = [], 0
    for one in sites:
        batch, position = one.valid_coords().int().tensor_split([1], 1)
        parts.append(torch.cat([torch.where(batch >= 0, batch + batch_size, -1), position], 1))
        batch_size = checks.integer("the whole batch_size", batch_size + one.batch_size)
    coords, features = torch.cat(parts), torch.cat([x.features for x in tensors])
    if sites[0].padded:
        rows = _kernels.kept_rows(coords[:, 0] >= 0, True)
        coords, features = (
            gather(coords, rows, -1, check=False),
            gather(features, rows, check=False),
        )
    shape = tuple(max(extents) for extents in zip(*(s.shape for s in sites), strict=True))
    joined = Sites(cache.cacheable_copy(coords), shape, batch_size, True, sites[0].padded)
    out = tensors[0]._moved(features, joined)
    if capacities := [x._padding.capacity for x in tensors if x._padding is not None]:
        out._padding = _with_reports(Padding(_total(capacities)), tensors, sites)
    return out


def _sites_of(tensors: Sequence[SparseTensor]) -> list[Sites]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"tensors must be a list of SparseTensor, got {type(tensors).__name__}")
    if not tensors:
        raise ValueError("tensors must hold at least one SparseTensor, got an empty list")
    sites = []
    for x in tensors:
        if not isinstance(x, SparseTensor):
            raise TypeError(f"tensors must be a list of SparseTensor, got a {type(x).__name__}")
        sites.append(x._current_sites())
        features = checked_rows(x.features, sites[-1].coords)
        checks.same_device(**{"tensors[0]": sites[0].coords, "tensors": features})
        if sites[-1].padded != sites[0].padded:
            raise ValueError("tensors must all have a capacity, or none of them")
    return sites


def _with_reports(
    padding: Padding, tensors: Sequence[SparseTensor], sites: Sequence[Sites]
) -> Padding:
    return padding.including(*(s.report for s in sites), *(r for x in tensors for r in x._reports))


def _total(capacities: Sequence[Capacity]) -> Capacity:
    lists = [c for c in capacities if isinstance(c, tuple)]
    same = sum(c for c in capacities if not isinstance(c, tuple))
    return tuple(same + sum(layer) for layer in zip(*lists, strict=False)) if lists else same

"""Sparse tensors joined along their channels or their batch."""

from collections.abc import Sequence

import torch

from voxelops._runtime import cache, checks, torch_private
from voxelops.sparse import functions
from voxelops.sparse.coordinates import Coordinates, require_same
from voxelops.sparse.status import Capacity, Status, joined
from voxelops.sparse.tensor import SparseTensor
from voxelops.sparse.union import in_one_box, require_one_grid


def cat(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """The channels of tensors on equal sites, side by side."""
    first, *others = sites = _sites_of(tensors)
    for other in others:
        if (other.batch_size, other.bounds) != (first.batch_size, first.bounds):
            shapes = [(one.batch_size, one.bounds) for one in sites]
            raise ValueError(f"tensors must have one batch size and spatial shape, got {shapes}")
        message = "tensors must be on the same sites in the same order; layer(x, sites=y) gives y's"
        require_same(first, other, message)
    require_one_grid(sites)
    return tensors[0]._at(torch.cat([x._features for x in tensors], 1), first.joined(*others))


def collate(tensors: Sequence[SparseTensor]) -> SparseTensor:
    """The tensors' batches one after another, on the largest of their extents along each axis.

    Their capacities, if they have any, add up. `default_collate` calls this.
    """
    sites = _sites_of(tensors)
    sizes = [(len(s.shape), x._features.shape[1]) for s, x in zip(sites, tensors, strict=True)]
    if any(size != sizes[0] for size in sizes):
        raise ValueError(f"tensors must agree in their spatial axes and channels, got {sizes}")
    status = joined(*(one.status for one in sites))
    parts, box = in_one_box(sites)
    moved, batch_size = [], 0
    for one, cells in zip(sites, parts, strict=True):
        batch, position = cells.tensor_split([1], 1)
        moved.append(torch.cat([torch.where(batch >= 0, batch + batch_size, -1), position], 1))
        batch_size = checks.integer("the whole batch_size", batch_size + one.batch_size)
    if status is not None:
        status = Status(_total([s.status.capacity for s in sites if s.status]), status.reports)
    whole = box.replace(
        cells=cache.cacheable_copy(torch.cat(moved)),
        batch_size=batch_size,
        status=status,
        parent=None,
        checked=True,
        owns_maps=False,
    )
    out = tensors[0]._at(torch.cat([x._features for x in tensors]), whole)
    return out if status is None else out.prune(whole.batch() >= 0)


def _sites_of(tensors: Sequence[SparseTensor]) -> list[Coordinates]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"tensors must be a list of SparseTensor, got {type(tensors).__name__}")
    if not tensors:
        raise ValueError("tensors must hold at least one SparseTensor, got an empty list")
    sites = []
    for x in tensors:
        if not isinstance(x, SparseTensor):
            raise TypeError(f"tensors must be a list of SparseTensor, got a {type(x).__name__}")
        features, own = x._parts()
        sites.append(own)
        checks.same_device(**{"tensors[0]": sites[0].cells, "tensors": features})
    return sites


def _total(capacities: Sequence[Capacity]) -> Capacity:
    lists = [c for c in capacities if isinstance(c, tuple)]
    same = sum(c for c in capacities if not isinstance(c, tuple))
    return tuple(same + sum(layer) for layer in zip(*lists, strict=False)) if lists else same


def _torch_cat(tensors: Sequence[SparseTensor], dim: int = 0) -> SparseTensor:
    if dim not in (1, -1):
        raise ValueError(
            f"dim must be 1, the channels, got {dim}; voxelops.collate(tensors) joins batches"
        )
    return cat(tensors)


functions.WHOLE.update({torch.cat: _torch_cat, torch.concat: _torch_cat})
torch_private.collate_functions[SparseTensor] = lambda batch, *, collate_fn_map=None: collate(
    list(batch)
)

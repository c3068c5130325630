"""The searches and grids of `torch_cluster`. A `batch` gives each row's cloud, in rising order.

TorchScript compiles these.
"""

import torch
from torch import Tensor

from voxelops.compat._unsupported import unsupported
from voxelops.compat.torch_cluster._clouds import (
    cloud_bounds,
    knn_edges,
    nearest_rows,
    radius_edges,
    sampled_rows,
)

__all__ = ["fps", "grid_cluster", "knn", "knn_graph", "nearest", "radius", "radius_graph"]
__version__ = "1.6.3"

graclus_cluster = unsupported("torch_cluster's graclus_cluster")
neighbor_sampler = unsupported("torch_cluster's neighbor_sampler")
random_walk = unsupported("torch_cluster's random_walk")


def _ptr(rows: Tensor, batch: Tensor | None, batch_size: int | None) -> Tensor | None:
    return None if batch is None else cloud_bounds(batch, rows.shape[0], batch_size)


def _flowing(edges: Tensor, flow: str) -> Tensor:
    if flow != "source_to_target" and flow != "target_to_source":
        raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', got '{flow}'")
    return edges.flip(0) if flow == "source_to_target" else edges


# torch_geometric looks for "batch_size" in this docstring.
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """[2, E] rows of y and of x, nearest first. `batch_size` saves a sync."""
    return knn_edges(x, y, _ptr(x, batch_x, batch_size), _ptr(y, batch_y, batch_size), k, cosine)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """[2, E] edges to each point from its `k` nearest, which with `loop` include itself."""
    ptr = _ptr(x, batch, batch_size)
    edges = knn_edges(x, x, ptr, ptr, k if loop else k + 1, cosine)
    return _flowing(edges if loop else edges[:, edges[0] != edges[1]], flow)


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
    ignore_same_index: bool = False,
) -> Tensor:
    """[2, E] rows of y and of x: the first by index that are strictly within `r`."""
    ptr_x, ptr_y = _ptr(x, batch_x, batch_size), _ptr(y, batch_y, batch_size)
    return radius_edges(x, y, ptr_x, ptr_y, r, max_num_neighbors, ignore_same_index)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """[2, E] edges to each point from those within `r`, which with `loop` include itself."""
    ptr = _ptr(x, batch, batch_size)
    return _flowing(radius_edges(x, x, ptr, ptr, r, max_num_neighbors, not loop), flow)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None
) -> Tensor:
    """For each row of x, the nearest row of y in its cloud."""
    return nearest_rows(x, y, _ptr(x, batch_x, None), _ptr(y, batch_y, None))


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """The rows of `ratio` (a half) of each cloud, rounded up."""
    real = torch.float64 if src.dtype == torch.float64 else torch.float32
    if ratio is None:
        share = torch.full([1], 0.5, dtype=real, device=src.device)
    elif isinstance(ratio, Tensor):
        share = ratio.to(real)
    else:
        share = torch.full([1], ratio, dtype=real, device=src.device)
    if ptr is None:
        return sampled_rows(src, _ptr(src, batch, batch_size), share, random_start)
    if isinstance(ptr, Tensor):
        return sampled_rows(src, ptr, share, random_start)
    return sampled_rows(src, torch.tensor(ptr), share, random_start)


def grid_cluster(
    pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    """Each point's cell, the first axis fastest. The bounds default to those of the points."""
    pos = pos.detach().unsqueeze(-1).flatten(1)
    if pos.shape[0] == 0:
        return pos.new_zeros([0], dtype=torch.int64)
    low, high = pos.amin(0) if start is None else start, pos.amax(0) if end is None else end
    sides = ((high - low) / size).long() + 1
    strides = torch.constant_pad_nd(sides.cumprod(0)[:-1], [1, 0], 1)
    return ((pos - low).div(size).long() * strides).sum(1)

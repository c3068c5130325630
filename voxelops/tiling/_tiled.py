"""One call of a model, a tile at a time."""

from typing import cast

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.checkpoint import checkpoint

from voxelops._ops.sort import unique_coords
from voxelops.sparse import SparseTensor
from voxelops.tiling._reach import Grid, check_input, grid_of, on_rows, reach
from voxelops.tiling._tiles import Tile, checked_max_rows, tiles
from voxelops.tiling._windows import NoSitesError


def tiled(model: Module, x: SparseTensor, max_rows: int) -> SparseTensor:
    """`model(x)`, with at most about `max_rows` of the sites in the model at a time.

    Every site gets the features that the whole scene would give it, and the rows have the same
    order. A model that cannot be cut is refused, as by `voxelops.tiling.reach`. The backward pass
    runs each tile again, so its memory is bounded too.

    Args:
        model: In eval mode, frozen or not. It takes a `SparseTensor` and gives one.
        x: The whole scene, or a batch of them.
        max_rows: The sites of a tile, with the halo that the model reaches. Raises `ValueError`
            if the halo alone would make a tile twice as large.

    ```py
    with torch.no_grad():
        logits = voxelops.tiled(model.eval(), x, 500_000).features
    ```
    """
    check_input(x)
    sites, coords = x.sites, x.sites.rows()
    if not len(sites.valid_cells()):
        return cast(SparseTensor, model(x))
    try:
        extent = reach(model, x)
    except NoSitesError:
        if len(coords) > checked_max_rows(max_rows):
            raise
        return cast(SparseTensor, model(x))  # one tile needs no reach
    sizes = (len(tile.rows) for tile in tiles(coords, extent, max_rows))
    if needed := next((size for size in sizes if size > 2 * max_rows), None):
        raise ValueError(
            f"max_rows must be about {needed:,} or more, got {max_rows:,}: the model reaches "
            f"{extent.before} cells before a site and {extent.after} after it"
        )
    up = coords.new_tensor([1, *(scale.numerator for scale in extent.scale)]).long()
    down = coords.new_tensor([1, *(scale.denominator for scale in extent.scale)])

    def run(features: Tensor, tile: Tile) -> tuple[Tensor, Tensor, Grid]:
        out = model(on_rows(x, features[tile.rows], coords[tile.rows], grid_of(sites)))
        found = out.sites.rows()
        kept = tile.holds(found * up // down)
        return out.features[kept], found[kept], grid_of(out.sites)

    parts = [
        checkpoint(run, x.features, tile, use_reentrant=False)
        if torch.is_grad_enabled()
        else run(x.features, tile)
        for tile in tiles(coords, extent, max_rows)
    ]
    features, rows = torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
    order = (sites.find(rows) if extent.keeps_sites else unique_coords(rows)[1]).argsort()
    if extent.keeps_sites and len(rows) == len(coords):
        return x.with_features(features[order])
    return on_rows(x, features[order], rows[order], parts[0][2])

"""Submanifold layers in float16 and their gradients, with the map and its plan cached."""

import functools
import itertools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

import voxelops
from benchmarks.counts import peer
from benchmarks.counts.tally import count
from benchmarks.workloads import WORKLOADS

HEADER = (
    "| Layer | M instructions | Peer's | Peer's tile | MB asked for | Peer's | Real pairs | Peer's "
    "| H100 bound on paper, µs | Peer's |\n|---|" + "--:|" * 9
)
PRODUCTS = ("forward", "input gradient", "weight gradient")


def _ours(product: str, x: Tensor, weight: Tensor, table: Tensor) -> Callable[[], Tensor]:
    """As autograd calls the operators, for a weight in torch's layout."""
    ops, channels = torch.ops.voxelops, x.shape[1]
    if product == "weight gradient":
        return lambda: ops.sparse_conv_gradient(
            x, x, table, weight.shape, "oik", 1, True, False, False
        )
    layout, flipped = ("oik", False) if product == "forward" else ("iok", True)
    return lambda: ops.sparse_conv(
        x, weight, None, table, channels, layout, 1, True, flipped, False
    )


@functools.cache
def _table(scan: str) -> Tensor:
    coords, shape = WORKLOADS[scan].voxels().coords.cuda(), WORKLOADS[scan].grid.shape
    table = voxelops.kernel_map(coords, shape, 3, kind="submanifold")._table
    x, weight = torch.ones(len(table), 8).half().cuda(), torch.ones(8, 8, 27).half().cuda()
    for product in PRODUCTS:
        _ours(product, x, weight, table)()
    return table


def _cells(scan: str, channels: int, product: str, tries: int) -> list[str]:
    table = _table(scan)
    x = (torch.randn(len(table), channels) / 4).half().cuda()
    weight = (torch.randn(channels, channels, 3, 3, 3) / 8).half().cuda()
    results: list[Tensor] = []
    ours = count(lambda: results.append(_ours(product, x, weight, table)()))
    result, theirs, tile = peer.layer(scan, product, x, weight, tries)
    found, expected = results[0].cpu().float(), result.cpu().float()
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=0.02)
    useful, both = int((table.cpu() >= 0).sum()) * channels**2, (ours, theirs)
    return [
        *(f"{tally['instructions'] / 1e6:.2f}" for tally in both),
        tile,
        *(f"{tally.megabytes:,.1f}" for tally in both),
        *(f"{useful / tally.totals.tensor_products:.0%}" for tally in both),
        *(f"{tally.bound([x, x, weight, table]):.1f}" for tally in both),
    ]


def rows(tries: int) -> Iterator[tuple[str, Callable[[], list[str]]]]:
    """Each with a function that counts it."""
    for scan, product, c in itertools.product(
        ("kitti", "street"), PRODUCTS, (16, 32, 64, 128, 256)
    ):
        yield f"{c}→{c}, {product}, {scan}", functools.partial(_cells, scan, c, product, tries)

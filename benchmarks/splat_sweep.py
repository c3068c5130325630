"""Splatting at every size: `python -m benchmarks splat_sweep`. The largest rows need about 8 GB."""

import itertools
from collections.abc import Iterator

import torch

from benchmarks.harness import Case
from benchmarks.splat import LARGE, SMALL, splat_case
from benchmarks.tables import on_device


def cases(device: torch.device) -> Iterator[Case]:
    sizes = ("trilinear", "nearest"), (SMALL, LARGE), (10, 100), (1_000, 10_000, 100_000)
    for mode, shape, batch, n in itertools.product(*sizes):
        yield next(on_device(splat_case(device, mode, shape, batch, n), device))

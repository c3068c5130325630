"""Which torchsparse a program was written for: 1.4 has the batch index last, and 2.1 first."""

import importlib.metadata
import os

import torch
from torch import Tensor

from voxelops._runtime import checks, readback

VARIABLE = "VOXELOPS_TORCHSPARSE"
VERSIONS = ("1.4", "2.1")


def _at_start() -> str | None:
    if given := os.environ.get(VARIABLE):
        checks.choice(VARIABLE, given, VERSIONS)
        return given
    for peer in importlib.metadata.distributions(name="torchsparse"):
        # 2.0 still has the layout of 1.4.
        return "1.4" if peer.version.startswith(("1.", "2.0")) else "2.1"
    return None


_chosen = _at_start()


def chosen() -> str | None:
    return _chosen


def use(version: str) -> None:
    """Be torchsparse "1.4" or "2.1", here and in processes started from now on."""
    global _chosen
    checks.choice("version", version, VERSIONS)
    _chosen = os.environ[VARIABLE] = version


def fitting(coords: Tensor, batch_size: int | None = None, padded: bool = False) -> str | None:
    """The version, if just one of the outer columns could hold the batch indices."""
    if torch.compiler.is_compiling() or not isinstance(coords, Tensor):
        return None
    if coords.shape[1:] != (4,) or not readback.has_values(coords):
        return None
    rows = coords[(coords >= 0).any(1)] if padded else coords
    last, first = (_holds_batches(rows[:, column], batch_size) for column in (3, 0))
    return None if last == first else "1.4" if last else "2.1"


def _holds_batches(column: Tensor, batch_size: int | None) -> bool:
    """Generously: scans may be empty, and those of a small batch may be shuffled."""
    values = column.unique()
    if not len(values):
        return True
    low, high = int(values[0]), int(values[-1])
    if low < 0 or batch_size is not None:
        return low >= 0 and high < (batch_size or 0)
    return high < 2 * len(values) + 8 and (high < 256 or bool((column.diff() >= 0).all()))


def required(version: str | None) -> str:
    if version is None:
        raise ValueError(
            "cannot tell whether this code is for torchsparse 1.4, with coordinates (x, y, z, "
            "batch), or 2.1, with (batch, x, y, z). Start with `python -m voxelops.compat "
            f"--torchsparse=1.4` or `=2.1`, set {VARIABLE}, or call `torchsparse.use(version)`"
        )
    return version


def of_coords(coords: Tensor) -> str:
    return required(_chosen or fitting(coords))

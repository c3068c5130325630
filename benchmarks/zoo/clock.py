"""Divides a thread's CPU time between the native ops, the drop-ins' own code, and all else."""

import functools
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch

import voxelops

_OURS, _TORCH, _NUMPY = (Path(str(module.__file__)).parent for module in (voxelops, torch, np))
# The first folder that holds a function decides. None leaves its time to the caller.
_OWNERS = {
    _OURS / "compat" / "_hook": None,
    _OURS / "compat" / "mmdet3d" / "_patches.py": None,  # the model's own work
    _OURS / "compat": "drop-ins",
    _OURS: "ops",
    _TORCH / "nn" / "modules": "model",
    _TORCH: None,
    _NUMPY: None,
    Path(functools.__file__).parent / "site-packages": "model",
    Path(functools.__file__).parent: None,
}


@functools.cache
def _owner(file: str) -> str | None:
    if file.startswith("<"):
        return None
    return next((who for at, who in _OWNERS.items() if Path(file).is_relative_to(at)), "model")


@contextmanager
def divided() -> Iterator[Counter[str]]:
    """Seconds by owner. Autograd's own steps, such as a transpose's gradient, count as "model"."""
    spent: Any = Counter()
    owners, since = ["model"], time.thread_time()

    def note(frame: FrameType, event: str, _: Any) -> None:
        nonlocal since
        before = owners[-1]
        if event == "call":
            owners.append(_owner(frame.f_code.co_filename) or before)
        elif event == "return" and len(owners) > 1:
            owners.pop()
        if owners[-1] is not before:
            spent[before] += time.thread_time() - since
            since = time.thread_time()

    sys.setprofile(note)
    try:
        yield spent
    finally:
        sys.setprofile(None)
        spent["model"] += time.thread_time() - since

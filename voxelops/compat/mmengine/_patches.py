"""Lets `torch.load` read the logs in mmengine's checkpoints."""

import pickle
from typing import Any

import torch

from voxelops.compat._hook import checkpoints


def allow_history(module: Any) -> None:
    """A history is saved with its four statistics, each as `getattr(HistoryBuffer, name)`."""

    def statistic(owner: Any, name: str) -> Any:
        known = owner is module.HistoryBuffer and name in ("current", "max", "mean", "min")
        if not known and getattr not in torch.serialization.get_safe_globals():
            raise pickle.UnpicklingError(f"getattr of {name!r} is not one of mmengine's statistics")
        return getattr(owner, name)

    history = f"{module.__name__}.HistoryBuffer"
    checkpoints.allow({history: module.HistoryBuffer, "builtins.getattr": statistic})

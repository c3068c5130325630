"""The bit masks that spconv's implicit GEMM keeps beside a table of pairs."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from voxelops import KernelMap, sort_by_key


def sorted_masks(map: KernelMap, splits: list[NDArray[Any]]) -> tuple[list[Tensor], list[Tensor]]:
    """For each split: the [M, words] masks in rising order of its bits, and that order of rows."""
    masks = map.masks()
    orders = []
    for bits in splits:
        order = torch.arange(len(masks), device=masks.device)
        for word in masks.unbind(1)[::-1]:
            order = sort_by_key(word[order].view(torch.uint32), order, mask=int(bits[0]))[1]
        orders.append(order)
    return [masks[order] for order in orders], [order.int() for order in orders]


def mask_splits(offsets: int, halves: bool) -> list[NDArray[Any]]:
    """The offsets that each split serves."""
    if halves and offsets > 32:
        raise ValueError(f"a split mask serves at most 32 offsets, got {offsets}")
    low = (1 << offsets - offsets // 2) - 1
    splits = [low, (1 << offsets) - 1 - low] if halves else [0xFFFFFFFF]
    return [np.array([bits], np.uint32) for bits in splits]

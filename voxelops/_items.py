"""Tensors as plain items of 1, 2, 4 or 8 bytes, for the kernels that only move or compare bits."""

import torch
from torch import Tensor

_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}

KEYS = (torch.int32, torch.int64, torch.uint32, torch.uint64)
WHOLE = (*KEYS, torch.int16, torch.uint16, torch.int8, torch.uint8, torch.bool)
MOVABLE = (torch.float32, torch.float64, torch.float16, torch.bfloat16, *WHOLE)


def bits(tensor: Tensor) -> Tensor:
    """The same bits as contiguous signed integers. A contiguous tensor keeps its memory."""
    return tensor.contiguous().view(_INTEGER_OF_SIZE[tensor.dtype.itemsize])

"""The bit fields of packed coordinates; `include/voxelops/keys.h` does the packing."""

from collections.abc import Sequence

import torch

KEY_BITS = 63


def field_widths(name: str, extents: Sequence[int]) -> list[int]:
    """The bits for each extent, batch first. The last has a spare value, for the absent key."""
    widths = [max(extent - 1, 0).bit_length() for extent in extents[:-1]]
    widths.append(extents[-1].bit_length())
    if sum(widths) > KEY_BITS:
        raise ValueError(
            f"{name} is too large: keys for a batch of {extents[0]} on {tuple(extents[1:])} cells "
            f"need {sum(widths)} bits, and the limit is {KEY_BITS}"
        )
    return widths


def key_dtype(*layouts: Sequence[int]) -> torch.dtype:
    return torch.int32 if max(map(sum, layouts)) < 32 else torch.int64

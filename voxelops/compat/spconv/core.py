"""spconv's choice of algorithm. voxelops has one for each device, so all values act alike."""

import enum


class ConvAlgo(enum.Enum):
    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2

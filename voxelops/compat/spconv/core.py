"""spconv's choice of algorithm. voxelops has one for each device, so all values act alike."""

import enum


class ConvAlgo(enum.Enum):
    """spconv's choice of algorithm, which changes nothing here."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2

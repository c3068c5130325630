"""OpenPCDet's compiled modules, one each here, and those of its wrappers that would copy results.

The compiled functions take their arguments by position. Sizes among them follow from the tensors.
"""

"""Patches for mmdetection3d. Its ops come from the drop-ins of mmcv and the sparse libraries."""

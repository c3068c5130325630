"""Patches for mmengine, which runs mmdetection3d's training."""

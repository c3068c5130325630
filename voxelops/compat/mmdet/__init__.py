"""Patches for mmdetection, on which mmdetection3d builds."""

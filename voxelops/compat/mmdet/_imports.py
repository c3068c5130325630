"""The import paths of mmdetection. `_hook/imports.py` explains the tables."""

PATCHES = {"mmdet.models.losses.focal_loss": "._patches:negative_background"}

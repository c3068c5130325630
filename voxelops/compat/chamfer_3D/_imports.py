"""The import paths of ChamferDistancePytorch. `_hook/imports.py` explains the tables."""

EXTENSIONS = {"chamfer_3D": "."}

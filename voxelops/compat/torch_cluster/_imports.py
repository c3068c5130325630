"""The import paths of torch_cluster. `_hook/imports.py` explains the tables."""

OVERLAYS = {"torch_cluster": (".", "*")}

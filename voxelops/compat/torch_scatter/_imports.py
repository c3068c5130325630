"""The import paths of torch_scatter. `_hook/imports.py` explains the tables."""

OVERLAYS = {"torch_scatter": (".", "*")}

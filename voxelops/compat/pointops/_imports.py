"""The import paths of pointops. `_hook/imports.py` explains the tables."""

OVERLAYS = {"pointops": (".", "*")}

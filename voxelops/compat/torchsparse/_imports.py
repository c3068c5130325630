"""The import paths of torchsparse. `_hook/imports.py` explains the tables."""

ALIASES = {"torchsparse": "."}

"""The import paths of MinkowskiEngine. `_hook/imports.py` explains the tables."""

ALIASES = {"MinkowskiEngine": "."}

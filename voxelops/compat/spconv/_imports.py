"""The import paths of spconv. `_hook/imports.py` explains the tables."""

ALIASES = {"spconv": "."}

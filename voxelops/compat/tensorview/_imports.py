"""The import paths of cumm. `_hook/imports.py` explains the tables."""

PACKAGES = ["cumm"]
FALLBACKS = {"cumm.tensorview": "."}

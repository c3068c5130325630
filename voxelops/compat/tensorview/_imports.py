"""The import paths of cumm. `_hook/imports.py` explains the tables."""

PACKAGES = ["cumm", "cumm.core_cc"]
FALLBACKS = {"cumm.tensorview": ".", "cumm.core_cc.tensorview_bind": "._pickled"}

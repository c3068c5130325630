"""The import paths of mmengine. `_hook/imports.py` explains the tables."""

PATCHES = {"mmengine.logging.history_buffer": "._patches:allow_history"}

"""The import paths of knn_cuda. `_hook/imports.py` explains the tables."""

# An installed one would compile itself as it is imported.
ALIASES = {"knn_cuda": "."}

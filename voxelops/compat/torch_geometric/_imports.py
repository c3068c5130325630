"""The import paths of PyTorch Geometric. `_hook/imports.py` explains the tables."""

PATCHES = {"torch_geometric.typing": "._patches:declare_extensions"}

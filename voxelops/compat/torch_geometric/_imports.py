"""The import paths of PyTorch Geometric. `_hook/imports.py` explains the tables."""

OVERLAYS = {"torch_geometric.nn.pool.voxel_grid": (".", ["voxel_grid"])}

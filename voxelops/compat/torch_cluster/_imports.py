"""The import paths of torch_cluster. `_hook/imports.py` explains the tables."""

OVERLAYS = {
    "torch_cluster": (".", "*"),
    "torch_cluster.fps": (".", []),
    "torch_cluster.grid": (".", []),
    "torch_cluster.knn": (".", []),
    "torch_cluster.nearest": (".", []),
    "torch_cluster.radius": (".", []),
}

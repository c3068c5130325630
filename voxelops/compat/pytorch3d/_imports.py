"""The import paths of pytorch3d. `_hook/imports.py` explains the tables."""

PACKAGES = ["pytorch3d"]
FALLBACKS = {"pytorch3d._C": "._compiled"}
OVERLAYS = {
    "pytorch3d.ops": (".", []),
    "pytorch3d.ops.ball_query": (".", ["ball_query"]),
    "pytorch3d.ops.knn": (".", ["_KNN", "_knn_points", "knn_gather", "knn_points"]),
    "pytorch3d.ops.sample_farthest_points": (".", ["sample_farthest_points"]),
    "pytorch3d.ops.utils": (".", []),
    "pytorch3d.ops.points_to_volumes": (
        ".",
        ["add_pointclouds_to_volumes", "add_points_features_to_volume_densities_features"],
    ),
}
CONFLICTS = ["pytorch3d.ops.points_to_volumes"]

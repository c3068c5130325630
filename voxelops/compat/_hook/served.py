"""The peers' import paths, and the modules under `voxelops.compat` that serve them."""

from collections.abc import Sequence

ALL = ("*",)

# Ours, submodules included, even where the peer is installed.
ALIASES = {
    "pcdet.ops.iou3d_nms.iou3d_nms_utils": "iou3d_nms_utils",
    "spconv": "spconv",
}

# Ours only where the peer's is absent.
FALLBACKS = {
    "cumm.tensorview": "tensorview",
}

# Compiled modules. Each gets our module's `FUNCTIONS`, and keeps its others if it was built.
EXTENSIONS = {
    "mmcv._ext": "mmcv._ext",
}

# Modules that are kept where installed: our module, and the names in them that it takes over.
# One that is not installed is made, with all of our module's names.
OVERLAYS: dict[str, tuple[str | None, Sequence[str]]] = {
    "cumm": (None, ()),
    "mmcv": (None, ()),
    "mmcv.ops": ("mmcv", ()),
    "mmcv.ops.diff_iou_rotated": ("mmcv", ("diff_iou_rotated_2d", "diff_iou_rotated_3d")),
    # mmcv's own wrappers select a GPU before they reach `_ext`, even for CPU tensors.
    "mmcv.ops.points_in_boxes": ("mmcv", ("points_in_boxes_all", "points_in_boxes_part")),
    "pytorch3d": (None, ()),
    "pytorch3d.ops": ("pytorch3d", ()),
    "pytorch3d.ops.points_to_volumes": (
        "pytorch3d",
        ("add_pointclouds_to_volumes", "add_points_features_to_volume_densities_features"),
    ),
}

# It is too late to switch on once any of these is imported.
REPLACED = (*ALIASES, *EXTENSIONS, *(path for path, (_, names) in OVERLAYS.items() if names))

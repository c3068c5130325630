"""The import paths of PointPillars. `_hook/imports.py` explains the tables."""

EXTENSIONS = {
    "pointpillars.ops.iou3d_op": "..bevfusion._boxes",
    "pointpillars.ops.voxel_op": ".._voxels",
}

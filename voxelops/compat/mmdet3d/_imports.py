"""The import paths of mmdetection3d. `_hook/imports.py` explains the tables."""

ALIASES = {"mmdet3d.evaluation.functional.kitti_utils.rotate_iou": ".._kitti"}
OVERLAYS = {"mmdet3d.models.data_preprocessors.voxelize": ("..mmcv", ["voxelization"])}
PATCHES = {
    "mmdet3d.models.backbones.spvcnn_backone": "._patches:hash_batch_last",
    "mmdet3d.models.roi_heads.bbox_heads.h3d_bbox_head": "._patches:copy_refinements",
}

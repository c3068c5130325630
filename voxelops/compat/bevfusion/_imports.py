"""The import paths of BEVFusion. `_hook/imports.py` explains the tables."""

_FORK = {
    "mmdet3d.ops.ball_query.ball_query_ext": "._points",
    "mmdet3d.ops.bev_pool.bev_pool_ext": "..pcdet._bev_pool",
    "mmdet3d.ops.feature_decorator.feature_decorator_ext": "._points",
    "mmdet3d.ops.furthest_point_sample.furthest_point_sample_ext": "._points",
    "mmdet3d.ops.gather_points.gather_points_ext": "._points",
    "mmdet3d.ops.group_points.group_points_ext": "._points",
    "mmdet3d.ops.interpolate.interpolate_ext": "._points",
    "mmdet3d.ops.iou3d.iou3d_cuda": "._boxes",
    "mmdet3d.ops.knn.knn_ext": "._points",
    "mmdet3d.ops.paconv.assign_score_withk_ext": "._points",
    "mmdet3d.ops.roiaware_pool3d.roiaware_pool3d_ext": "._boxes",
    "mmdet3d.ops.spconv.sparse_conv_ext": "._voxels",
    "mmdet3d.ops.voxel.voxel_layer": "._voxels",
}
EXTENSIONS = _FORK | {
    "projects.BEVFusion.bevfusion.ops.bev_pool.bev_pool_ext": "..pcdet._bev_pool",
    "projects.BEVFusion.bevfusion.ops.voxel.voxel_layer": "._voxels",
}
PATCHES = {"mmdet3d.ops": "._patches:unused_attention"}
# Other forks of mmdetection3d have the same modules, with other orders of axes and senses of yaw.
ONLY_BESIDE = dict.fromkeys(_FORK, "../../models/fusion_models") | {
    "mmdet3d.ops": "models/fusion_models"
}

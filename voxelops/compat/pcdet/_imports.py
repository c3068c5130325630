"""The import paths of OpenPCDet. `_hook/imports.py` explains the tables."""

ALIASES = {
    "pcdet.datasets.kitti.kitti_object_eval_python.rotate_iou": ".._kitti",
    "pcdet.datasets.once.once_eval.iou_utils": ".._kitti",
    "pcdet.ops.iou3d_nms.iou3d_nms_utils": ".iou3d_nms_utils",
}
FALLBACKS = {"pcdet.version": "._version"}
EXTENSIONS = {
    "pcdet.ops.bev_pool.bev_pool_ext": "._bev_pool",
    "pcdet.ops.ingroup_inds.ingroup_inds_cuda": "._ingroup",
    "pcdet.ops.iou3d_nms.iou3d_nms_cuda": "._iou3d",
    "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_batch_cuda": "._batch",
    "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_stack_cuda": "._stack",
    "pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda": "._roiaware",
    "pcdet.ops.roipoint_pool3d.roipoint_pool3d_cuda": "._roipoint",
}
# Its wrappers select a GPU, even for CPU tensors, or make results to be copied into.
OVERLAYS = {
    "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_utils": (
        "._batch",
        [
            "ball_query",
            "farthest_point_sample",
            "furthest_point_sample",
            "gather_operation",
            "grouping_operation",
            "three_interpolate",
            "three_nn",
        ],
    ),
    "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_utils": (
        "._stack",
        ["grouping_operation", "three_interpolate"],
    ),
    "pcdet.ops.roiaware_pool3d.roiaware_pool3d_utils": ("._roiaware", ["RoIAwarePool3dFunction"]),
    "pcdet.ops.roipoint_pool3d.roipoint_pool3d_utils": ("._roipoint", ["RoIPointPool3dFunction"]),
}

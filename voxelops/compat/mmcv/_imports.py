"""The import paths of mmcv. `_hook/imports.py` explains the tables."""

PACKAGES = ["mmcv"]
_CONVOLUTIONS = """SparseConv2d SparseConv3d SparseConv4d SubMConv2d SubMConv3d SubMConv4d
    SparseConvTranspose2d SparseConvTranspose3d SparseInverseConv2d SparseInverseConv3d"""
_CONTAINERS = "RemoveGrid SparseModule SparseSequential ToDense is_sparse_conv is_spconv_module"
EXTENSIONS = {"mmcv._ext": "._ext"}
# Its wrappers select a GPU, even for CPU tensors, or make results to be copied into.
OVERLAYS = {
    "mmcv.ops": (".", []),
    "mmcv.ops.assign_score_withk": (".", ["assign_score_withk"]),
    "mmcv.ops.ball_query": (".", ["ball_query"]),
    "mmcv.ops.deform_conv": ("._images", ["deform_conv2d"]),
    "mmcv.ops.diff_iou_rotated": (".", ["diff_iou_rotated_2d", "diff_iou_rotated_3d"]),
    "mmcv.ops.focal_loss": (".", ["sigmoid_focal_loss", "softmax_focal_loss"]),
    "mmcv.ops.furthest_point_sample": (
        ".",
        ["furthest_point_sample", "furthest_point_sample_with_dist"],
    ),
    "mmcv.ops.gather_points": (".", ["gather_points"]),
    "mmcv.ops.group_points": (".", ["grouping_operation"]),
    "mmcv.ops.knn": (".", ["knn"]),
    "mmcv.ops.modulated_deform_conv": ("._images", ["modulated_deform_conv2d"]),
    "mmcv.ops.multi_scale_deform_attn": ("._images", ["MultiScaleDeformableAttnFunction"]),
    "mmcv.ops.points_in_boxes": (".", ["points_in_boxes_all", "points_in_boxes_part"]),
    "mmcv.ops.roi_align": ("._images", ["roi_align"]),
    "mmcv.ops.roiaware_pool3d": ("._pointnet", ["RoIAwarePool3dFunction"]),
    "mmcv.ops.roipoint_pool3d": ("._pointnet", ["RoIPointPool3dFunction"]),
    "mmcv.ops.scatter_points": (".", ["dynamic_scatter"]),
    "mmcv.ops.sparse_conv": ("._sparse_layers", ["SparseConvolution", *_CONVOLUTIONS.split()]),
    "mmcv.ops.sparse_modules": ("._sparse_layers", _CONTAINERS.split()),
    "mmcv.ops.sparse_pool": (
        "._sparse_layers",
        ["SparseMaxPool", "SparseMaxPool2d", "SparseMaxPool3d"],
    ),
    "mmcv.ops.sparse_structure": ("._sparse_layers", ["SparseConvTensor"]),
    "mmcv.ops.sparse_functional": (
        "._sparse",
        ["indice_conv", "indice_inverse_conv", "indice_maxpool", "indice_subm_conv"],
    ),
    "mmcv.ops.three_interpolate": (".", ["three_interpolate"]),
    "mmcv.ops.voxelize": (".", ["voxelization"]),
}
UNLESS_BUILT = {
    "mmcv.ops.deform_conv": "mmcv._ext",
    "mmcv.ops.modulated_deform_conv": "mmcv._ext",
    "mmcv.ops.multi_scale_deform_attn": "mmcv._ext",
    "mmcv.ops.roi_align": "mmcv._ext",
}
PATCHES = {"mmcv.ops.sparse_conv": "._sparse_layers:register"}
CONFLICTS = ["mmcv._ext"]

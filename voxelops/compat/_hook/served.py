"""The peers' import paths, and the modules under `voxelops.compat` that serve them."""

from collections.abc import Sequence

ALL = ("*",)

# Ours, submodules included, even where the peer is installed.
ALIASES = {
    "MinkowskiEngine": "MinkowskiEngine",
    "pcdet.ops.iou3d_nms.iou3d_nms_utils": "iou3d_nms_utils",
    "spconv": "spconv",
    "torchsparse": "torchsparse",
}

# Ours only where the peer's is absent.
FALLBACKS = {
    "cumm.tensorview": "tensorview",
    "pcdet.version": "_pcdet.version",
}

# Compiled modules. Each gets our module's `FUNCTIONS`, and keeps its others if it was built.
EXTENSIONS = {
    "mmcv._ext": "mmcv._ext",
    "pcdet.ops.bev_pool.bev_pool_ext": "_pcdet.bev_pool",
    "pcdet.ops.ingroup_inds.ingroup_inds_cuda": "_pcdet.ingroup",
    "pcdet.ops.iou3d_nms.iou3d_nms_cuda": "_pcdet.iou3d",
    "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_batch_cuda": "_pcdet.batch",
    "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_stack_cuda": "_pcdet.stack",
    "pcdet.ops.roiaware_pool3d.roiaware_pool3d_cuda": "_pcdet.roiaware",
    "pcdet.ops.roipoint_pool3d.roipoint_pool3d_cuda": "_pcdet.roipoint",
}

# Modules that are kept where installed: our module, and the names in them that it takes over.
# One that is not installed is made: with all of our module's names, if that is a public one.
OVERLAYS: dict[str, tuple[str | None, Sequence[str]]] = {
    "cumm": (None, ()),
    "mmcv": (None, ()),
    "mmcv.ops": ("mmcv", ()),
    # The peers' own wrappers select a GPU, even for CPU tensors, or make results to be copied into.
    "mmcv.ops.assign_score_withk": ("mmcv", ("assign_score_withk",)),
    "mmcv.ops.ball_query": ("mmcv", ("ball_query",)),
    "mmcv.ops.deform_conv": ("mmcv._images", ("deform_conv2d",)),
    "mmcv.ops.diff_iou_rotated": ("mmcv", ("diff_iou_rotated_2d", "diff_iou_rotated_3d")),
    "mmcv.ops.focal_loss": ("mmcv", ("sigmoid_focal_loss", "softmax_focal_loss")),
    "mmcv.ops.furthest_point_sample": (
        "mmcv",
        ("furthest_point_sample", "furthest_point_sample_with_dist"),
    ),
    "mmcv.ops.gather_points": ("mmcv", ("gather_points",)),
    "mmcv.ops.group_points": ("mmcv", ("grouping_operation",)),
    "mmcv.ops.knn": ("mmcv", ("knn",)),
    "mmcv.ops.modulated_deform_conv": ("mmcv._images", ("modulated_deform_conv2d",)),
    "mmcv.ops.multi_scale_deform_attn": ("mmcv._images", ("MultiScaleDeformableAttnFunction",)),
    "mmcv.ops.points_in_boxes": ("mmcv", ("points_in_boxes_all", "points_in_boxes_part")),
    "mmcv.ops.roi_align": ("mmcv._images", ("roi_align",)),
    "mmcv.ops.roiaware_pool3d": ("mmcv._pointnet", ("RoIAwarePool3dFunction",)),
    "mmcv.ops.roipoint_pool3d": ("mmcv._pointnet", ("RoIPointPool3dFunction",)),
    "mmcv.ops.scatter_points": ("mmcv", ("dynamic_scatter",)),
    "mmcv.ops.sparse_functional": (
        "mmcv._sparse",
        ("indice_conv", "indice_inverse_conv", "indice_maxpool", "indice_subm_conv"),
    ),
    "mmcv.ops.three_interpolate": ("mmcv", ("three_interpolate",)),
    "mmcv.ops.voxelize": ("mmcv", ("voxelization",)),
    "mmdet3d.models.data_preprocessors.voxelize": ("mmcv", ("voxelization",)),
    "pcdet.ops.pointnet2.pointnet2_batch.pointnet2_utils": (
        "_pcdet.batch",
        ("gather_operation", "grouping_operation", "three_interpolate"),
    ),
    "pcdet.ops.pointnet2.pointnet2_stack.pointnet2_utils": (
        "_pcdet.stack",
        ("grouping_operation", "three_interpolate"),
    ),
    "pcdet.ops.roiaware_pool3d.roiaware_pool3d_utils": (
        "_pcdet.roiaware",
        ("RoIAwarePool3dFunction",),
    ),
    "pcdet.ops.roipoint_pool3d.roipoint_pool3d_utils": (
        "_pcdet.roipoint",
        ("RoIPointPool3dFunction",),
    ),
    # Code of the zoos that would raise on a CPU, or with today's torch and NumPy.
    "mmdet.models.losses.focal_loss": ("_mends", ("F",)),
    "mmdet3d.models.roi_heads.bbox_heads.h3d_bbox_head": ("_mends", ("ConvModule",)),
    "pcdet.datasets.augmentor.database_sampler": ("_mends", ("np",)),
    "pcdet.models.backbones_2d.base_bev_backbone": ("_mends", ("np",)),
    "pointops": ("pointops", ALL),
    "torch_cluster": ("torch_cluster", ALL),
    "torch_geometric.nn.pool.voxel_grid": ("_geometric", ("voxel_grid",)),
    "torch_scatter": ("torch_scatter", ALL),
    "pytorch3d": (None, ()),
    "pytorch3d.ops": ("pytorch3d", ()),
    "pytorch3d.ops.ball_query": ("pytorch3d", ("ball_query",)),
    "pytorch3d.ops.knn": ("pytorch3d", ("knn_gather", "knn_points")),
    "pytorch3d.ops.sample_farthest_points": ("pytorch3d", ("sample_farthest_points",)),
    "pytorch3d.ops.points_to_volumes": (
        "pytorch3d",
        ("add_pointclouds_to_volumes", "add_points_features_to_volume_densities_features"),
    ),
}

# Overlays that give way to this extension, where it was built.
SPARE = {
    "mmcv.ops.deform_conv": "mmcv._ext",
    "mmcv.ops.modulated_deform_conv": "mmcv._ext",
    "mmcv.ops.multi_scale_deform_attn": "mmcv._ext",
    "mmcv.ops.roi_align": "mmcv._ext",
}

# It is too late to switch on once any of these is imported.
REPLACED = (*ALIASES, "mmcv._ext", "pytorch3d.ops.points_to_volumes")

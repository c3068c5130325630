"""The ops of the C library and of the ONNX operator set.

A name here is a promise: once it is released, the op keeps its arguments and its meaning. Any other
op is private to the Python package, and `voxelops.onnx.export` refuses a model that calls it.
"""

_BY_FAMILY = {
    "boxes": "box_overlaps box_gradients nms first_box boxes_holding",
    "conv": "sparse_conv sparse_conv_gradient column_sums frozen_conv int8_conv round_to_int8"
    " fused_conv fused_int8_conv",
    "hash": "hash_index hash_insert hash_query hash_update",
    "lookup": "map_onto kept_rows commonest point_cells",
    "maps": "submanifold_map strided_map reverse_table",
    "points": "farthest_points knn ball_query",
    "pool": "pool_max pool_max_gradient sum_pool",
    "roi": "roi_points roi_cells grid_cells pool_cells",
    "scatter": "gather scatter gather_points sum_points ragged_offsets winning_rows segment_index"
    " batch_rows checked_index weighted_gather weighted_scatter row_products",
    "sort": "sort_keys count_bits unique_coords unique_rows serialize",
    "splat": "splat splat_gradients",
    "stacked": "group_channels blend_channels voxel_query local_points nearest_listed",
    "voxels": "locate_voxels fill_voxels fill_cells",
}

# Only released programs and files call these. The Python package and the manual lack them.
RETIRED = frozenset({"blend_rows", "spread_rows"})
PUBLIC = frozenset(" ".join(_BY_FAMILY.values()).split()) | RETIRED

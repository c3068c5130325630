"""Filling voxels on CUDA: a stable sort by voxel gives every point its slot."""

FILL = """
    const int64_t n = points.dim(0), columns = points.dim(1), voxels = counts.dim(0);
    const Groups groups = group_by<int64_t>(ctx, point_voxel, n, voxels);
    if (dense && !means) fill_bytes(ctx, features, 0, features.numel() * sizeof(T));
    for_each(ctx, n, VX_LAMBDA(int64_t at) {
      const int64_t i = groups.order[at], voxel = groups.group_at[at];
      const int64_t slot = at - groups.starts[voxel];
      const bool kept = voxel < voxels && slot < max_points;
      point_slot[i] = kept ? int32_t(slot) : -1;
      if (!kept) return;
      if (slot == 0) counts[voxel] = int32_t(lesser(groups.starts[voxel + 1] - at, max_points));
      if (!dense) return;
      T* row = features + (voxel * max_points + slot) * columns;
      for (int64_t c = 0; c < columns; ++c) row[c] = points[i * columns + c];
    });
    if (!means) return;
    reduce_groups(ctx, groups, columns, 0.0,
      VX_LAMBDA(int64_t i, int64_t c) -> double {
        return point_slot[i] < 0 ? 0.0 : double(points[i * columns + c]);
      },
      Plus(),
      VX_LAMBDA(int64_t voxel, int64_t c, double sum) {
        store_mean(features, dense, voxel, c, sum, counts[voxel]);
      });
"""

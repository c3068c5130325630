"""Voxels on CUDA: a scan numbers them, and a stable sort by voxel gives every point its slot."""

_QUANTIZE = """
    template <class T, class K, int D>
    void quantize(Context& ctx, Quantizer<T, K, D> quantizer, const T* points, int64_t columns,
                  int64_t n, K* keys) {
      for_each(ctx, n, VX_LAMBDA(int64_t i) { keys[i] = quantizer(points + i * columns); });
    }
"""

_NUMBER = """
    template <class K>
    int64_t number_voxels(Context& ctx, const K* keys, K absent, const int32_t* first,
                          const HostInts& cloud_ends, int64_t max_voxels, int64_t* point_voxel,
                          K* voxel_keys) {
      const int64_t n = cloud_ends.back(), clouds = cloud_ends.size();
      int32_t* rank = ctx.scratch<int32_t>(n + 1 + clouds + 1);
      int32_t* voxels_before = rank + n + 1;
      exclusive_scan(ctx, n, VX_LAMBDA(int64_t i) -> int32_t {
        return first[i] == i && keys[i] != absent;
      }, rank);
      fill_bytes(ctx, voxels_before, 0, sizeof(int32_t));
      for (int64_t cloud = 0, begin = 0; cloud < clouds; begin = cloud_ends[cloud++]) {
        const int64_t end = cloud_ends[cloud];
        // One thread more than there are points, which counts this cloud for the next launch.
        for_each(ctx, end - begin + 1, VX_LAMBDA(int64_t j) {
          const int64_t i = begin + j, number = rank[i == end ? end : first[i]] - rank[begin];
          const int64_t voxel = voxels_before[cloud] + lesser(number, max_voxels);
          if (i == end) {
            voxels_before[cloud + 1] = int32_t(voxel);
            return;
          }
          const bool kept = keys[i] != absent && number < max_voxels;
          point_voxel[i] = kept ? voxel : -1;
          if (kept && first[i] == i) voxel_keys[voxel] = keys[i];
        });
      }
      return read(ctx, voxels_before + clouds, 1)[0];
    }
"""

HELPERS = (_QUANTIZE, _NUMBER)

FILL = """
    const int64_t n = points.dim(0), columns = points.dim(1), voxels = counts.dim(0);
    const Groups groups = group_by<int64_t>(ctx, point_voxel, n, voxels);
    if (dense && !means) fill_bytes(ctx, features, 0, features.numel() * sizeof(T));
    for_each(ctx, n, VX_LAMBDA(int64_t at) {
      const int64_t i = groups.order[at], voxel = groups.group_at[at];
      const int64_t slot = at - groups.starts[voxel];
      const bool kept = voxel < voxels && slot < max_points;
      if (point_slot) point_slot[i] = kept ? int32_t(slot) : -1;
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

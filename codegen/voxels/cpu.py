"""Filling voxels on the CPU: a thread owns a range of voxels and visits their points in order."""

AVERAGE = """
    // Sums the kept points of voxels [begin, end), a few channels at a time to bound the scratch.
    constexpr int kSumChannels = 4;

    template <class T, class Visit>
    void average(In<T> points, In<int64_t> point_voxel, const int32_t* point_slot,
                 const int32_t* counts, int64_t begin, int64_t end, const Visit& for_own_points,
                 double* sums, Out<T> features, bool dense) {
      const int64_t columns = points.dim(1);
      for (int64_t base = 0; base < columns; base += kSumChannels) {
        std::fill(sums + begin * kSumChannels, sums + end * kSumChannels, 0.0);
        with_constant<3, 4>(lesser<int64_t>(kSumChannels, columns - base), [&](auto width) {
          for_own_points([&](int64_t i) {
            if (point_slot[i] < 0) return;
            double* sum = sums + point_voxel[i] * kSumChannels;
            for (int c = 0; c < width; ++c) sum[c] += points[i * columns + base + c];
          });
          for (int64_t voxel = begin; voxel < end; ++voxel) {
            for (int c = 0; c < width; ++c) {
              const double sum = sums[voxel * kSumChannels + c];
              store_mean(features, dense, voxel, base + c, sum, counts[voxel]);
            }
          }
        });
      }
    }
"""

FILL = """
    const int64_t n = points.dim(0), voxels = counts.dim(0);
    double* sums = means ? ctx.scratch<double>(voxels * kSumChannels) : nullptr;
    fill_bytes(ctx, point_slot, 0xff, n * sizeof(int32_t));
    if (voxels == 0) return;
    parallel_ranges(ctx, Split(ctx, voxels), [&](int64_t, int64_t begin, int64_t end) {
      const auto for_own_points = [=](auto visit) {
        for_owned(n, [=](int64_t i) { return within(point_voxel[i] - begin, end - begin); }, visit);
      };
      std::fill(counts + begin, counts + end, 0);
      with_constant<3, 4, 5>(points.dim(1), [=](auto columns) {
        const int64_t voxel_size = dense ? max_points * columns : 0;
        const int64_t batch = 1 + 2048 / (voxel_size + 1);
        int64_t cleared = dense && !means ? begin : end;
        for_own_points([&](int64_t i) {
          const int64_t voxel = point_voxel[i];
          // Voxels appear in order, so zeroing just ahead leaves their rows in the first cache.
          if (voxel >= cleared) {
            const int64_t count = lesser(batch, end - cleared);
            memset(features + cleared * voxel_size, 0, count * voxel_size * sizeof(T));
            cleared += count;
          }
          const int32_t slot = counts[voxel];
          if (slot == max_points) return;
          counts[voxel] = slot + 1;
          point_slot[i] = slot;
          if (!dense) return;
          T* row = features + voxel * voxel_size + slot * columns;
          memcpy(row, points + i * columns, columns * sizeof(T));
        });
      });
      if (!means) return;
      average(points, point_voxel, point_slot, counts, begin, end, for_own_points, sums, features,
              dense);
    });
"""

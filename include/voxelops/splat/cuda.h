// Splatting on CUDA: sort the points' corners by voxel, and sum each voxel that has any.
#pragma once

#include <voxelops/splat/footprint.h>
#include <vx/splat/kernels.h>

namespace vx::cuda::splat {

template <class T>
void spread(Context& ctx, Splat<T> splat, In<T> features, double floor, Out<T> volumes,
            Out<T> densities) {
  const In<T> points = splat.points;
  const bool nearest = splat.nearest;
  const int64_t clouds = points.dim(0), n = points.dim(1), channels = features.dim(2);
  const int64_t voxels = splat.voxels(), none = clouds * voxels;
  const int corner_bits = nearest ? 0 : 3;  // as a shift: a point has one or eight corners
  const int64_t items = clouds * n << corner_bits, most = lesser(items, none);
  fill_bytes(ctx, volumes, 0, volumes.numel() * sizeof(T));
  fill_bytes(ctx, densities, 0, densities.numel() * sizeof(T));
  if (items == 0) return;

  int32_t* keys = ctx.scratch<int32_t>(4 * items + most + 2);
  int32_t *sorted = keys + items, *order = sorted + items, *rank = order + items;
  int32_t *starts = rank + items + 1, *group_at = keys;
  T* weights = ctx.scratch<T>(items);
  for_each(
      ctx, clouds * n, VX_LAMBDA(int64_t i) {
        const Footprint<T> at = splat.footprint(i / n, i);
        for (int corner = 0; corner < splat.corners(); ++corner) {
          const int64_t voxel = splat.voxel(at, corner);
          keys[(i << corner_bits) + corner] = int32_t(voxel < 0 ? none : i / n * voxels + voxel);
          weights[(i << corner_bits) + corner] = at.weight(corner);
        }
      });
  sort_pairs<int32_t>(ctx, keys, nullptr, items, bit_width(none), sorted, order);

  // Only voxels with points get a group. The host does not wait to learn how many there are: it
  // makes room for the most, and the rest stay empty.
  exclusive_scan(
      ctx, items,
      VX_LAMBDA(int64_t at)->int32_t {
        return sorted[at] != none && (at == 0 || sorted[at] != sorted[at - 1]);
      },
      rank);
  for_each(
      ctx, items, VX_LAMBDA(int64_t at) {
        group_at[at] = sorted[at] == none ? int32_t(most) : rank[at + 1] - 1;
      });
  for_each(
      ctx, most + 1, VX_LAMBDA(int64_t g) {
        starts[g] = int32_t(lower_bound<int32_t>(group_at, items, int32_t(g)));
      });

  SumCorners<T>::launch(ctx, {items, most, order, group_at, starts}, channels + 1, features,
                        weights, corner_bits, sorted, voxels, volumes, densities);
  if (floor == 0) return;
  for_each(
      ctx, most * channels, VX_LAMBDA(int64_t i) {
        if (i % most >= rank[items]) return;
        const int64_t key = sorted[starts[i % most]];
        volumes[(key / voxels * channels + i / most) * voxels + key % voxels] /=
            greater(densities[key], T(floor));
      });
}

}  // namespace vx::cuda::splat

// Voxels on CUDA. The cloud's index is part of the key, so a batch is one pass: hash each key to
// its first point, scan those points to number the voxels, and let the others compete for slots.
#pragma once

#include <vx/voxels/kernels.h>

namespace vx::cuda::voxels {

// Past this many slots in a voxel, a sort is cheaper than competing for them.
constexpr int64_t kMostRivalSlots = 64;
constexpr bool kMeansNeedSlots = true;

template <class T, int D>
void locate(Context& ctx, Grid<T, D> grid, In<T> points, Ragged clouds, int32_t* coords) {
  const int64_t threads = greater(clouds.rows, clouds.offsets ? clouds.parts : 0);
  LocatePoints<T, D>::launch(ctx, threads, grid, points, points.dim(1), clouds, coords);
}

// The bounds of blocks are points themselves, and those of a block without any are not finite.
template <class T>
void bound_points(Context& ctx, const T* points, int64_t n, int64_t columns, int64_t axes,
                  T* bounds) {
  const int64_t blocks = std::clamp<int64_t>(n / (8 * BoundPoints<T>::kThreads), 1, 512);
  T* parts = blocks > 1 ? ctx.scratch<T>(blocks * 2 * axes) : bounds;
  BoundPoints<T>::launch(ctx, blocks, points, n, columns, int(axes), parts);
  if (blocks > 1) bound_points(ctx, parts, 2 * blocks, axes, axes, bounds);
}

// `members` is [M, max_points].
template <class T>
void fill_from_slots(Context& ctx, const VoxelJob<T>& job, const uint32_t* members, Out<T> features,
                     VoxelBooks books) {
  const int64_t voxels = features.dim(0), columns = features.dim(2);
  if (job.dense) {
    const auto* from = reinterpret_cast<const uint32_t*>(job.points.data);
    auto* to = reinterpret_cast<uint32_t*>(features.data);
    const int64_t words = columns * sizeof(T) / 4;
    const int width = has_packs<4>(words, from, to) ? 4 : has_packs<2>(words, from, to) ? 2 : 1;
    const auto gather = width == 4   ? GatherPoints<4>::launch
                        : width == 2 ? GatherPoints<2>::launch
                                     : GatherPoints<1>::launch;
    gather(ctx, voxels * job.max_points * words / width, from, words / width, job.max_points,
           members, to, books);
  }
  if (!job.means) return;
  AveragePoints<T>::launch(ctx, voxels * columns, job.points, columns, int32_t(job.max_points),
                           members, job.dense, features, books);
}

template <class T>
void fill_by_sorting(Context& ctx, VoxelJob<T> job, Out<T> features, VoxelBooks books) {
  const int64_t n = job.points.dim(0), columns = job.points.dim(1), voxels = features.dim(0);
  const Groups groups = group_by<int64_t>(ctx, job.point_voxel, n, voxels);
  if (job.dense && !job.means) fill_bytes(ctx, features, 0, features.numel() * sizeof(T));
  PlaceSorted<T>::launch(ctx, greater(n, voxels), job, groups, features, books);
  if (!job.means) return;
  AverageSorted<T>::launch(ctx, groups, columns, job, features, books.counts);
}

// Bad offsets raise, or for padded results assert, since raising would need a sync.
template <class T, class K, int D>
void voxelize(Context& ctx, const VoxelJob<T>& job, Quantizer<T, K, D> quantizer, bool padded,
              const AllocateVoxels<T>& allocate) {
  const int64_t n = job.points.dim(0), clouds = job.clouds.parts;
  Blank blank(ctx, KeySet<K>::bytes(n) + KeySet<K>::slots_for(n) * sizeof(uint32_t));
  const KeySet<K> cells(blank, n);
  uint32_t *firsts = blank.take<uint32_t>(cells.slots), *slot_of = ctx.scratch<uint32_t>(n);
  int32_t *rank = ctx.scratch<int32_t>(n + 1 + clouds + 1), *before = rank + n + 1;
  const VoxelNumbering numbering{job.clouds, int32_t(job.max_voxels), slot_of, firsts, rank,
                                 before};
  ClaimCells<T, K, D>::launch(ctx, n, quantizer, job.points, job.points.dim(1), job.clouds, cells,
                              slot_of, firsts);
  MarkFirstPoints::launch(ctx, n + 1, slot_of, firsts, rank);
  exclusive_sum(ctx, rank, n + 1);
  CountVoxels::launch(ctx, 1, job.clouds, rank, numbering.max_voxels, padded, before);
  const int64_t voxels = padded ? 0 : read(ctx, before + clouds, 1)[0];
  if (voxels < 0) job.clouds.refuse("offsets");

  const VoxelResults<T> out = allocate(voxels);
  const bool rivals = job.max_points <= kMostRivalSlots;
  const int64_t places = out.counts.dim(0) * job.max_points;
  uint32_t* members =
      rivals ? Blank(ctx, places * sizeof(uint32_t)).take<uint32_t>(places) : nullptr;
  AssignVoxels<K, D>::launch(ctx, n, numbering, cells, quantizer.layout, int32_t(job.max_points),
                             job.point_voxel, job.point_slot, out.coords, members);
  const VoxelBooks books{out.counts, job.point_slot, out.coords, D + 1};
  if (rivals) return fill_from_slots(ctx, job, members, out.features, books);
  fill_by_sorting(ctx, job, out.features, books);
}

}  // namespace vx::cuda::voxels

// Voxels on CUDA. The cloud's index is part of the key, so a batch is one pass: hash each key to
// its first point, scan those points to number the voxels, and let the others compete for slots.
#pragma once

#include <voxelops/cuda/groups.h>
#include <voxelops/cuda/key_set.h>
#include <voxelops/voxels/job.h>

namespace vx::cuda::voxels {

// Past this many slots in a voxel, a sort is cheaper than competing for them.
constexpr int64_t kMostRivalSlots = 64;
constexpr uint32_t kNoPoint = UINT32_MAX;

// Leaves the least points in a voxel's slots, in order, under any interleaving: each slot keeps
// the lesser of its point and the one arriving, and the greater moves on.
__device__ inline void compete(uint32_t* slots, int64_t count, uint32_t point) {
  for (int64_t slot = 0; slot < count && point != kNoPoint; ++slot) {
    point = greater(point, atomicMin(slots + slot, point));
  }
}

// A thread for each element of the features. `members` is [M, max_points].
template <class T>
void fill_from_slots(Context& ctx, VoxelJob<T> job, const uint32_t* members, VoxelResults<T> out) {
  const int64_t slots = out.features.dim(1), columns = out.features.dim(2);
  for_each(
      ctx, out.features.numel(), VX_LAMBDA(int64_t i) {
        const int64_t row = i / columns, c = i - row * columns;
        const int64_t voxel = row / slots, slot = row - voxel * slots;
        const uint32_t* own = members + voxel * job.max_points;
        const bool keeps_books = slot == 0 && c == 0,
                   has_point = job.dense && own[slot] != kNoPoint;
        const bool averages = job.means && !has_point;
        double sum = 0;
        int32_t count = 0;
        for (; (keeps_books || averages) && count < job.max_points && own[count] != kNoPoint;
             ++count) {
          if (averages) sum += job.points[own[count] * columns + c];
          if (keeps_books && job.point_slot) job.point_slot[own[count]] = count;
        }
        out.features[i] =
            has_point ? job.points[own[slot] * columns + c] : T(sum / greater(count, 1));
        if (!keeps_books) return;
        out.counts[voxel] = count;
        for (int64_t axis = 0; count == 0 && axis < out.coords.dim(1); ++axis) {
          out.coords[voxel * out.coords.dim(1) + axis] = -1;
        }
      });
}

template <class T>
void fill_by_sorting(Context& ctx, VoxelJob<T> job, VoxelResults<T> out) {
  const int64_t n = job.points.dim(0), columns = job.points.dim(1), voxels = out.counts.dim(0);
  const Groups groups = group_by<int64_t>(ctx, job.point_voxel, n, voxels);
  if (job.dense && !job.means) fill_bytes(ctx, out.features, 0, out.features.numel() * sizeof(T));
  for_each(
      ctx, greater(n, voxels), VX_LAMBDA(int64_t at) {
        if (at < voxels) {
          const int64_t count = groups.starts[at + 1] - groups.starts[at];
          out.counts[at] = int32_t(lesser(count, job.max_points));
          for (int64_t axis = 0; count == 0 && axis < out.coords.dim(1); ++axis) {
            out.coords[at * out.coords.dim(1) + axis] = -1;
          }
        }
        if (at >= n) return;
        const int64_t i = groups.order[at], voxel = groups.group_at[at];
        const int64_t slot = at - groups.starts[voxel];
        if (voxel == voxels || slot >= job.max_points) return;
        if (job.point_slot) job.point_slot[i] = int32_t(slot);
        if (!job.dense) return;
        T* row = out.features + (voxel * job.max_points + slot) * columns;
        for (int64_t c = 0; c < columns; ++c) row[c] = job.points[i * columns + c];
      });
  if (!job.means) return;
  reduce_groups(
      ctx, groups, columns, 0.0,
      VX_LAMBDA(int64_t i, int64_t c)->double {
        return job.point_slot[i] < 0 ? 0.0 : double(job.points[i * columns + c]);
      },
      Plus(),
      VX_LAMBDA(int64_t voxel, int64_t c, double sum) {
        store_mean(out.features, job.dense, voxel, c, sum, out.counts[voxel]);
      });
}

// One warp writes the number of voxels before each cloud, then of all, or -1 for bad offsets.
// `rank` counts the voxels that begin before each point.
inline void count_voxels(Context& ctx, Ragged clouds, const int32_t* rank, int64_t max_voxels,
                         bool asserts, int32_t* before) {
  launch<32>(
      ctx, 1, VX_LAMBDA() {
        const int lane = threadIdx.x;
        int32_t total = 0;
        bool sound = true;
        for (int64_t cloud = lane; cloud - lane < clouds.parts; cloud += 32) {
          const bool present = cloud < clouds.parts, usable = present && clouds.sound(cloud);
          sound &= __ballot_sync(kAllLanes, present != usable) == 0;
          const int32_t own =
              sound && usable
                  ? int32_t(lesser<int64_t>(rank[clouds.end(cloud)] - rank[clouds.begin(cloud)],
                                            max_voxels))
                  : 0;
          int32_t through = own;
          for (int step = 1; step < 32; step *= 2) {
            const int32_t below = __shfl_sync(kAllLanes, through, greater(lane - step, 0));
            through += lane >= step ? below : 0;
          }
          if (present) before[cloud] = total + through - own;
          total += __shfl_sync(kAllLanes, through, 31);
        }
        if (lane == 0 && asserts) assert_offsets(sound);
        if (lane == 0) before[clouds.parts] = sound ? total : -1;
      });
}

// Bad offsets raise, or for padded results assert, since raising would need a sync.
template <class T, class K, int D>
void voxelize(Context& ctx, const VoxelJob<T>& job, Quantizer<T, K, D> quantizer, bool padded,
              const AllocateVoxels<T>& allocate) {
  const int64_t n = job.points.dim(0), columns = job.points.dim(1);
  Blank blank(ctx, KeySet<K>::bytes(n) + KeySet<K>::slots_for(n) * sizeof(uint32_t));
  const KeySet<K> keys(blank, n);
  uint32_t* firsts = blank.take<uint32_t>(keys.slots);
  uint32_t* slot_of = ctx.scratch<uint32_t>(n);
  int32_t* rank = ctx.scratch<int32_t>(n + 1 + job.clouds.parts + 1);
  int32_t* before = rank + n + 1;
  for_each(
      ctx, n, VX_LAMBDA(int64_t i) {
        const K key = quantizer(job.points + i * columns, K(job.clouds.part_of(i)));
        slot_of[i] = key == quantizer.layout.absent ? keys.kNone : keys.claim(key).slot;
        if (slot_of[i] != keys.kNone) atomicMin(firsts + slot_of[i], uint32_t(i));
      });
  exclusive_scan(
      ctx, n,
      VX_LAMBDA(int64_t i)->int32_t { return slot_of[i] != keys.kNone && firsts[slot_of[i]] == i; },
      rank);
  count_voxels(ctx, job.clouds, rank, job.max_voxels, padded, before);
  const int64_t voxels = padded ? 0 : read(ctx, before + job.clouds.parts, 1)[0];
  if (voxels < 0) job.clouds.refuse("offsets");

  const VoxelResults<T> out = allocate(voxels);
  const bool rivals = job.max_points <= kMostRivalSlots;
  const int64_t places = rivals ? out.counts.dim(0) * job.max_points : 0;
  uint32_t* members = Blank(ctx, places * sizeof(uint32_t)).take<uint32_t>(places);
  for_each(
      ctx, n, VX_LAMBDA(int64_t i) {
        job.point_voxel[i] = -1;
        if (job.point_slot) job.point_slot[i] = -1;
        if (slot_of[i] == keys.kNone || before[job.clouds.parts] < 0) return;
        const int64_t cloud = job.clouds.part_of(i), first = firsts[slot_of[i]];
        const int64_t number = rank[first] - rank[job.clouds.begin(cloud)];
        if (number >= job.max_voxels) return;
        const int64_t voxel = job.point_voxel[i] = before[cloud] + number;
        if (first == i) quantizer.layout.unpack(keys[slot_of[i]], out.coords + voxel * (D + 1));
        if (rivals) compete(members + voxel * job.max_points, job.max_points, uint32_t(i));
      });
  if (rivals) return fill_from_slots(ctx, job, members, out);
  fill_by_sorting(ctx, job, out);
}

}  // namespace vx::cuda::voxels

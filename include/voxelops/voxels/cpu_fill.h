// Fills numbered voxels. A thread owns a range of them, and visits their points in order.
#pragma once

#include <voxelops/voxels/cpu_numbers.h>
#include <voxelops/voxels/job.h>

namespace vx::cpu::voxels {

// Counts the points of voxels [begin, end). It calls `open(from, to)` for `step` voxels at a time,
// and while those are in the cache `join(point, voxel, slot, kept)` for the points that follow.
template <class T, class Tag, class Open, class Join>
VX_FN void visit_points(Tag isa, const VoxelJob<T>& job, const Numbering& numbering, int64_t begin,
                        int64_t end, int64_t step, int32_t* counts, const Open& open,
                        const Join& join) {
  const int32_t *openers = numbering.openers, *joiners = numbering.joiners;
  const int64_t joined = numbering.joined;
  const int32_t most = int32_t(job.max_points);
  int32_t* point_slot = job.point_slot;
  const int64_t* point_voxel = job.point_voxel;
  int64_t at = lower_bound(joiners, joined, openers[begin]);
  for (int64_t from = begin; from < end; from += step) {
    const int64_t to = lesser(from + step, end);
    open(from, to);
    for (int64_t voxel = from; voxel < to; ++voxel) counts[voxel] = 1;
    for (int64_t voxel = from; point_slot && voxel < to; ++voxel) point_slot[openers[voxel]] = 0;
    // A point before the one that opens voxel `to` can only join an earlier voxel.
    const int32_t next = to < end ? openers[to] : INT32_MAX;
    for (int32_t point; at < joined && (point = joiners[at]) < next; ++at) {
      const int64_t voxel = point_voxel[point];
      if (!within(voxel - begin, end - begin)) continue;
      const int32_t slot = counts[voxel], kept = slot < most;
      counts[voxel] = slot + kept;
      if (point_slot) point_slot[point] = slot | (kept - 1);
      join(point, voxel, slot, kept);
    }
  }
}

// `row` if it is `kept`, or else `spare`, without a branch.
template <class T>
VX_FN T* kept_or_spare(T* rows, int64_t at, int32_t kept, T* spare) {
  const uintptr_t row = uintptr_t(rows) + at * sizeof(T);
  return reinterpret_cast<T*>(uintptr_t(spare) + ((row - uintptr_t(spare)) & -uintptr_t(kept)));
}

template <class T>
void copy_points(const VoxelJob<T>& job, const Numbering& numbering, int64_t begin, int64_t end,
                 T* features, int32_t* counts) {
  constexpr int64_t kStepBytes = 2048;
  std::vector<T> storage(job.points.dim(1));
  simd([=, spare = storage.data(), points = job.points.data](auto isa) {
    with_constant<3, 4, 5>(job.points.dim(1), [&](auto columns) {
      const int64_t size = job.max_points * columns, bytes = size * sizeof(T);
      const auto open = [=](int64_t from, int64_t to) {
        // Prefetching the next rows hides the wait for memory behind the work on these.
        constexpr int64_t kLine = 64 / sizeof(T);
        T *line = features + from * size, *stop = features + to * size;
        for (; stop - line >= kLine; line += kLine) {
          __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(line) + 2 * kStepBytes), 1);
          memset(line, 0, 64);
        }
        std::fill(line, stop, T(0));
#pragma GCC unroll 4
        for (int64_t voxel = from; voxel < to; ++voxel) {
          const T* point = points + int64_t(numbering.openers[voxel]) * columns;
          __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(point) + kStepBytes));
          memcpy(features + voxel * size, point, columns * sizeof(T));
        }
      };
      const auto join = [=](int64_t point, int64_t voxel, int64_t slot, int32_t kept) {
        T* row = kept_or_spare(features, voxel * size + slot * columns, kept, spare);
        memcpy(row, points + point * columns, columns * sizeof(T));
      };
      visit_points(isa, job, numbering, begin, end, 1 + kStepBytes / bytes, counts, open, join);
    });
  });
}

// Means are summed in float64, at most this many channels in one pass, which bounds the scratch.
constexpr int kSumChannels = 8;

// Of channels [base, base + width). `sums` has a row of that width for each voxel.
template <class T>
void average(const VoxelJob<T>& job, const Numbering& numbering, int64_t begin, int64_t end,
             int64_t base, int64_t width, double* sums, Out<T> features, int32_t* counts) {
  simd([=, points = job.points + base, columns = job.points.dim(1)](auto isa) {
    with_constant<3, 4, 6, kSumChannels>(width, [&](auto width) {
      double spare[kSumChannels] = {};
      const auto open = [=](int64_t from, int64_t to) {
        for (int64_t voxel = from; voxel < to; ++voxel) {
          const T* point = points + numbering.openers[voxel] * columns;
          for (int c = 0; c < width; ++c) sums[voxel * width + c] = 0.0 + point[c];
        }
      };
      const auto join = [&](int64_t point, int64_t voxel, int64_t, int32_t kept) {
        double* sum = kept_or_spare(sums, voxel * width, kept, spare);
        for (int c = 0; c < width; ++c) sum[c] += points[point * columns + c];
      };
      visit_points(isa, job, numbering, begin, end, 256, counts, open, join);
      const bool whole = !job.dense && width == columns;
      for (int64_t voxel = begin; whole && voxel < end; ++voxel) {
        const double count = counts[voxel];
        for (int c = 0; c < width; ++c) {
          features[voxel * width + c] = T(sums[voxel * width + c] / count);
        }
      }
      for (int64_t voxel = begin; !whole && voxel < end; ++voxel) {
        for (int c = 0; c < width; ++c) {
          store_mean(features, job.dense, voxel, base + c, sums[voxel * width + c], counts[voxel]);
        }
      }
    });
  });
}

template <class T>
void fill(Context& ctx, const VoxelJob<T>& job, const Numbering& numbering,
          const VoxelResults<T>& out) {
  const int64_t n = job.points.dim(0), columns = job.points.dim(1), voxels = numbering.voxels;
  const int64_t width = lesser<int64_t>(columns, kSumChannels);
  double* sums = job.means ? ctx.scratch<double>(voxels * width) : nullptr;
  if (job.point_slot) fill_bytes(ctx, job.point_slot, 0xff, n * sizeof(int32_t));
  parallel_ranges(ctx, Split(ctx, voxels), [&](int64_t, int64_t begin, int64_t end) {
    if (begin == end) return;
    if (job.dense) copy_points(job, numbering, begin, end, out.features.data, out.counts);
    // Every pass has rows of one width, so the last may overlap the one before.
    for (int64_t base = 0; job.means && base < columns; base += width) {
      average(job, numbering, begin, end, lesser(base, columns - width), width, sums, out.features,
              out.counts);
    }
  });

  const int64_t unused = out.counts.dim(0) - voxels, axes = out.coords.dim(1);
  const int64_t size = out.features.dim(1) * columns;
  fill_bytes(ctx, out.features + voxels * size, 0, unused * size * sizeof(T));
  fill_bytes(ctx, out.coords + voxels * axes, 0xff, unused * axes * sizeof(int32_t));
  fill_bytes(ctx, out.counts + voxels, 0, unused * sizeof(int32_t));
}

}  // namespace vx::cpu::voxels

// Voxels on the CPU: a thread owns a range of voxels and visits their points in order.
#pragma once

#include <voxelops/cpu/primitives.h>
#include <voxelops/voxels/job.h>

namespace vx::cpu::voxels {

template <class T, class K, int D>
void quantize(Context& ctx, Quantizer<T, K, D> quantizer, K cloud, const T* points, int64_t columns,
              int64_t n, K* keys) {
  const auto run = [&](auto columns) {
    for_each(ctx, n, [=](int64_t i) { keys[i] = quantizer(points + i * columns, cloud); });
  };
  // With a known width, whole rows are loaded and shuffled into vectors.
  if constexpr (D == 3 && std::is_same_v<T, float>) return with_constant<3, 4>(columns, run);
  run(columns);
}

// `voxel_keys` has a row for each point and a spare. Returns the number of voxels.
template <class K>
int64_t number_voxels(const K* keys, K absent, const int32_t* first, Ragged clouds,
                      int64_t max_voxels, int64_t* point_voxel, K* voxel_keys) {
  int64_t voxels = 0, i = 0;
  for (int64_t cloud = 0; cloud < clouds.parts; ++cloud) {
    const int64_t end = clouds.end(cloud);
    // No branch on whether a point is its voxel's first: each offers a number, and takes the
    // one that its first point offered.
    for (const int64_t limit = voxels + max_voxels; i < end; ++i) {
      __builtin_prefetch(point_voxel + lesser(i + 256, end - 1), 1);
      const int64_t origin = first[i];
      const K key = keys[i];
      const int64_t room = (key != absent) & (voxels < limit);
      point_voxel[i] = voxels | (room - 1);
      point_voxel[i] = point_voxel[origin];
      voxel_keys[voxels] = key;
      voxels += room & (origin == i);
    }
  }
  return voxels;
}

// Visits the points of voxels [begin, end) in order.
template <class Visit>
VX_FN void for_points(In<int64_t> point_voxel, int64_t begin, int64_t end, Visit visit) {
  const int64_t* voxel = point_voxel;
  const auto owned = [=](int64_t i) { return within(voxel[i] - begin, end - begin); };
  constexpr int64_t kBlock = 256;
  for (int64_t base = 0, n = point_voxel.dim(0); base < n; base += kBlock) {
    // In a scan most blocks belong to one thread, wholly.
    const int64_t size = lesser(kBlock, n - base);
    int64_t count = 0;
    simd([&](auto) {
      int64_t sum = 0;
      for (int64_t j = 0; j < size; ++j) sum += owned(base + j);
      count = sum;
    });
    if (count >= size - size / 16) {
      for (int64_t i = base; i < base + size; ++i) {
        if (owned(i)) visit(i);
      }
    } else if (count > 0) {
      for_owned(
          size, [=](int64_t j) { return owned(base + j); }, [&](int64_t j) { visit(base + j); });
    }
  }
}

// Gives the points of voxels [begin, end) their slots, and copies them if `features` is set.
template <class T, class Columns>
__attribute__((noinline)) void place(const T* points, Columns columns, In<int64_t> point_voxel,
                                     int64_t begin, int64_t end, int64_t max_points, T* features,
                                     int32_t* counts, int32_t* point_slot) {
  const int64_t* voxels = point_voxel;
  const int64_t voxel_size = max_points * columns, batch = 1 + 128 / voxel_size;
  int64_t cleared = features ? begin : end;
  std::fill(counts + begin, counts + end, 0);
  for_points(point_voxel, begin, end, [=](int64_t i) mutable {
    const int64_t voxel = voxels[i];
    // Voxels appear in order. Zeroing just ahead, and prefetching further ahead, hides the
    // wait for memory behind the copying.
    if (__builtin_expect(voxel >= cleared, 0)) {
      const int64_t count = lesser(batch, end - cleared);
      memset(features + cleared * voxel_size, 0, count * voxel_size * sizeof(T));
      cleared += count;
      const T* later = features + lesser(cleared + 4 * batch, end - count) * voxel_size;
      for (int64_t j = 0; j < lesser<int64_t>(count * voxel_size, 256); j += 64 / sizeof(T)) {
        __builtin_prefetch(later + j, 1);
      }
    }
    const int64_t slot = counts[voxel];
    if (slot == max_points) return;
    counts[voxel] = int32_t(slot + 1);
    if (point_slot) point_slot[i] = int32_t(slot);
    if (!features) return;
    T* row = features + voxel * voxel_size + slot * columns;
    memcpy(row, points + i * columns, columns * sizeof(T));
  });
}

// Sums the kept points of voxels [begin, end), a few channels at a time to bound the scratch.
constexpr int kSumChannels = 4;

template <class T>
void average(In<T> points, In<int64_t> point_voxel, const int32_t* point_slot,
             const int32_t* counts, int64_t begin, int64_t end, double* sums, Out<T> features,
             bool dense) {
  const int64_t columns = points.dim(1);
  for (int64_t base = 0; base < columns; base += kSumChannels) {
    std::fill(sums + begin * kSumChannels, sums + end * kSumChannels, 0.0);
    with_constant<3, 4>(lesser<int64_t>(kSumChannels, columns - base), [&](auto width) {
      for_points(point_voxel, begin, end, [=](int64_t i) {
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

template <class T>
void fill(Context& ctx, const VoxelJob<T>& job, int64_t voxels, const VoxelResults<T>& out) {
  const int64_t n = job.points.dim(0);
  const In<int64_t> point_voxel{job.point_voxel, {n, 1, 1, 1, 1}};
  double* sums = job.means ? ctx.scratch<double>(voxels * kSumChannels) : nullptr;
  if (job.point_slot) fill_bytes(ctx, job.point_slot, 0xff, n * sizeof(int32_t));
  parallel_ranges(ctx, Split(ctx, voxels), [&](int64_t, int64_t begin, int64_t end) {
    with_constant<3, 4, 5>(job.points.dim(1), [&](auto columns) {
      place<T>(job.points, columns, point_voxel, begin, end, job.max_points,
               job.dense ? out.features.data : nullptr, out.counts, job.point_slot);
    });
    if (!job.means) return;
    average(job.points, point_voxel, job.point_slot, out.counts, begin, end, sums, out.features,
            job.dense);
  });

  const int64_t unused = out.counts.dim(0) - voxels,
                size = out.features.dim(1) * out.features.dim(2);
  const int64_t columns = out.coords.dim(1);
  fill_bytes(ctx, out.features + voxels * size, 0, unused * size * sizeof(T));
  fill_bytes(ctx, out.coords + voxels * columns, 0xff, unused * columns * sizeof(int32_t));
  fill_bytes(ctx, out.counts + voxels, 0, unused * sizeof(int32_t));
}

template <class T, class K, int D>
void voxelize(Context& ctx, const VoxelJob<T>& job, Quantizer<T, K, D> quantizer, bool /*padded*/,
              const AllocateVoxels<T>& allocate) {
  const int64_t n = job.points.dim(0), columns = job.points.dim(1);
  const KeyLayout<K, D> layout = quantizer.layout;
  job.clouds.check("offsets");
  K* keys = ctx.scratch<K>(n);
  for (int64_t cloud = 0; cloud < job.clouds.parts; ++cloud) {
    const int64_t begin = job.clouds.begin(cloud);
    quantize(ctx, quantizer, K(cloud), job.points + begin * columns, columns,
             job.clouds.end(cloud) - begin, keys + begin);
  }
  int32_t* first = ctx.scratch<int32_t>(n);
  first_occurrence(ctx, keys, n, first);
  K* voxel_keys = ctx.scratch<K>(n + 1);
  const int64_t voxels = number_voxels<K>(keys, layout.absent, first, job.clouds, job.max_voxels,
                                          job.point_voxel, voxel_keys);
  const VoxelResults<T> out = allocate(voxels);
  int32_t* coords = out.coords;
  for_each(ctx, voxels, [=](int64_t i) { layout.unpack(voxel_keys[i], coords + i * (D + 1)); });
  fill(ctx, job, voxels, out);
}

}  // namespace vx::cpu::voxels

// Voxels on the CPU: a thread owns a range of voxels and visits their points in order.
#pragma once

#include <voxelops/cpu/primitives.h>
#include <voxelops/voxels/job.h>

namespace vx::cpu::voxels {

template <class T, int D>
void locate(Context& ctx, Grid<T, D> grid, In<T> points, Ragged clouds, int32_t* coords) {
  const T* rows = points;
  const int64_t columns = points.dim(1);
  for_each_row(ctx, clouds, "offsets", [=](int64_t i, int32_t cloud) {
    grid.write_row(rows + i * columns, cloud, coords + i * (D + 1));
  });
}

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

// Both ways of numbering write each point's voxel and each voxel's key, with room for a spare,
// and return the number of voxels.
template <class K>
struct Numbering {
  const K* keys;
  K absent;
  Ragged clouds;
  int64_t max_voxels;
  int64_t* point_voxel;
  K* voxel_keys;
};

// One pass through a table of keys and their voxels, which suits inputs that stay in the caches.
template <class K>
int64_t number_by_table(Context& ctx, const Numbering<K>& job) {
  using U = std::make_unsigned_t<K>;
  // The absent key has entry 0, so a point's voxel is its entry less one. Empty slots are all ones.
  struct Slot {
    U key;
    uint32_t entry;
  };
  constexpr int kBlock = 256, kAhead = 32;
  int64_t most = 0, voxels = 0;
  for (int64_t cloud = 0; cloud < job.clouds.parts; ++cloud) {
    most += lesser(job.clouds.end(cloud) - job.clouds.begin(cloud), job.max_voxels);
  }
  const uint32_t slots = uint32_t(5 * most / 2 + 3);
  Slot* table = ctx.scratch<Slot>(slots);
  memset(table, 0xff, slots * sizeof(Slot));
  table[home_slot(hash_key(job.absent), slots)] = {U(job.absent), 0};
  simd([=, &voxels](auto) {
    uint32_t next = 1, homes[kBlock + kAhead];
    for (int64_t cloud = 0; cloud < job.clouds.parts; ++cloud) {
      const int64_t end = job.clouds.end(cloud), limit = next + job.max_voxels;
      for (int64_t base = job.clouds.begin(cloud); base < end; base += kBlock) {
        const K* keys = job.keys + base;
        int64_t* out = job.point_voxel + base;
        const int size = int(lesser<int64_t>(kBlock, end - base));
        const int hashed = int(lesser<int64_t>(kBlock + kAhead, end - base));
        for (int j = 0; j < hashed; ++j) homes[j] = home_slot(hash_key(keys[j]), slots);
        std::fill(homes + hashed, homes + size + kAhead, 0);
        const auto number = [&](auto may_fill) {
          for (int j = 0; j < size; ++j) {
            __builtin_prefetch(table + homes[j + kAhead]);
            // A new key and a known one share a branch.
            const U key = U(keys[j]);
            uint32_t slot = homes[j];
            while (__builtin_expect(lesser<U>(table[slot].key ^ key, ~table[slot].key) != 0, 0)) {
              slot = slot + 1 == slots ? 0 : slot + 1;
            }
            const uint32_t entry = lesser(table[slot].entry, next);
            const bool fresh = entry == next, refused = may_fill && fresh && next == limit;
            if (!refused) table[slot] = {key, entry};
            out[j] = refused ? -1 : int64_t(entry) - 1;
            job.voxel_keys[next - 1] = K(key);
            next += fresh && !refused;
          }
        };
        next + size > limit ? number(std::true_type()) : number(std::false_type());
      }
    }
    voxels = next - 1;
  });
  return voxels;
}

// For larger inputs, whose first points are found a partition at a time and on all threads.
template <class K>
int64_t number_by_first_points(Context& ctx, const Numbering<K>& job) {
  int32_t* first = ctx.scratch<int32_t>(job.clouds.rows);
  first_occurrence(ctx, job.keys, job.clouds.rows, first);
  const auto [keys, absent, clouds, max_voxels, point_voxel, voxel_keys] = job;
  int64_t voxels = 0, i = 0;
  for (int64_t cloud = 0; cloud < clouds.parts; ++cloud) {
    // No branch on whether a point is its voxel's first: each offers a number, and takes the one
    // that its first point offered.
    for (const int64_t end = clouds.end(cloud), limit = voxels + max_voxels; i < end; ++i) {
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

// Visits the points of voxels [begin, end) in order. Before each block of them it calls `reach`
// with a bound on their voxels.
template <class Reach, class Visit>
VX_FN void for_points(In<int64_t> point_voxel, int64_t begin, int64_t end, Reach reach,
                      Visit visit) {
  const int64_t* voxel = point_voxel;
  const auto owned = [=](int64_t i) { return uint32_t(voxel[i] - begin) < uint32_t(end - begin); };
  constexpr int64_t kBlock = 128;
  for (int64_t base = 0, n = point_voxel.dim(0); base < n; base += kBlock) {
    // In a scan most blocks belong to one thread, wholly.
    const int64_t size = lesser(kBlock, n - base);
    int32_t count = 0, last = 0;
    simd([=, &count, &last](auto) {
      int32_t sum = 0, most = 0;
      for (int64_t j = 0; j < size; ++j) {
        sum += owned(base + j);
        most = greater(most, int32_t(voxel[base + j]));
      }
      count = sum;
      last = most;
    });
    if (count == 0) continue;
    reach(lesser<int64_t>(last + 1, end));
    if (count == size) {
      for (int64_t i = base; i < base + size; ++i) visit(i);
    } else {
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
  const int32_t most = int32_t(max_points);
  std::fill(counts + begin, counts + end, 0);
  const auto take_slot = [=](int64_t i) {
    const int32_t slot = counts[voxels[i]], kept = slot < most;
    counts[voxels[i]] = slot + kept;
    if (point_slot) point_slot[i] = slot | (kept - 1);
    return slot;
  };
  if (!features) return for_points(point_voxel, begin, end, [](int64_t) {}, take_slot);

  // Voxels appear in order. Zeroing just ahead, and prefetching further ahead, hides the wait for
  // memory behind the copying. A point past the last slot goes to a spare row, to save a branch.
  const int64_t voxel_size = max_points * columns;
  std::vector<T> spare(columns);
  int64_t cleared = begin;
  for_points(
      point_voxel, begin, end,
      [&](int64_t bound) {
        if (bound <= cleared) return;
        simd([from = features + cleared * voxel_size, to = features + bound * voxel_size](auto) {
          constexpr int64_t kLine = 64 / sizeof(T);
          T* line = from;
          for (; to - line >= kLine; line += kLine) {
            __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(line) + 2048), 1);
            memset(line, 0, 64);
          }
          std::fill(line, to, T(0));
        });
        cleared = bound;
      },
      [=, spare = uintptr_t(spare.data())](int64_t i) {
        const int32_t slot = take_slot(i);
        const uintptr_t row = uintptr_t(features + voxels[i] * voxel_size + slot * columns);
        const uintptr_t target = spare + ((row - spare) & uintptr_t((int64_t(slot) - most) >> 63));
        memcpy(reinterpret_cast<T*>(target), points + i * columns, columns * sizeof(T));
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
      for_points(
          point_voxel, begin, end, [](int64_t) {},
          [=](int64_t i) {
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
  K* voxel_keys = ctx.scratch<K>(n + 1);
  const Numbering<K> numbering{keys,           layout.absent,   job.clouds,
                               job.max_voxels, job.point_voxel, voxel_keys};
  const int64_t voxels =
      n < 1 << 19 ? number_by_table(ctx, numbering) : number_by_first_points(ctx, numbering);
  const VoxelResults<T> out = allocate(voxels);
  int32_t* coords = out.coords;
  for_each(ctx, voxels, [=](int64_t i) { layout.unpack(voxel_keys[i], coords + i * (D + 1)); });
  fill(ctx, job, voxels, out);
}

}  // namespace vx::cpu::voxels

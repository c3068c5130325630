// Splatting on the CPU: deal the points to slabs, which `slab.h` then fills one by one. A point
// between two slabs goes to both, so each voxel adds its points in order, however the volume is
// cut.
#pragma once

#include <voxelops/cpu/primitives.h>
#include <voxelops/splat/slab.h>
#include <unordered_map>

namespace vx::cpu::splat {

// Past this density a float32 sum has lost digits that a caller could miss.
constexpr float kCrowded = 4096;

// Sums one cloud's crowded voxels again, in float64. Scans seldom have any.
template <class T>
void resum_crowded(Splat<T> splat, In<T> features, int64_t cloud, double floor, Out<T> volumes,
                   Out<T> densities) {
  const int64_t n = features.dim(1), channels = features.dim(2), voxels = splat.voxels();
  T* density = densities + cloud * voxels;
  std::unordered_map<int64_t, std::vector<double>> crowded;
  for (int64_t i = cloud * n; i < (cloud + 1) * n; ++i) {
    const Footprint<T> at = splat.footprint(cloud, i);
    for (int corner = 0; corner < splat.corners(); ++corner) {
      const int64_t voxel = splat.voxel(at, corner);
      if (voxel < 0 || density[voxel] <= kCrowded) continue;
      std::vector<double>& sums = crowded.try_emplace(voxel, channels + 1).first->second;
      const double weight = at.weight(corner);
      for (int64_t c = 0; c < channels; ++c) sums[c] += weight * features[i * channels + c];
      sums[channels] += weight;
    }
  }
  for (const auto& [voxel, sums] : crowded) {
    const double divisor = floor > 0 ? greater(sums[channels], floor) : 1;
    density[voxel] = T(sums[channels]);
    for (int64_t c = 0; c < channels; ++c) {
      volumes[(cloud * channels + c) * voxels + voxel] = T(sums[c] / divisor);
    }
  }
}

template <class T>
void spread(Context& ctx, Splat<T> splat, In<T> features, double floor, Out<T> volumes,
            Out<T> densities) {
  const In<T> points = splat.points;
  const bool nearest = splat.nearest;
  const int64_t clouds = points.dim(0), n = points.dim(1), channels = features.dim(2);
  using Lanes = typename Slab<T>::Lanes;
  constexpr int64_t kSlabBytes = 512 << 10;
  if (n * channels + splat.voxels() < kGrain / clouds) ctx.threads = 1;
  const int64_t fitting = kSlabBytes / (Slab<T>::plane_size(splat) * sizeof(Lanes));
  const int64_t shared = ceil_div(splat.depth, ceil_div(ctx.threads, clouds));
  const int shift = bit_width(shared <= fitting && shared == splat.depth
                                  ? splat.depth
                                  : greater<int64_t>(lesser(fitting, shared), 1) / 2);
  const int64_t planes = lesser(int64_t(1) << shift, splat.depth);
  const int64_t slabs = ceil_div(splat.depth, planes), room = Slab<T>::size(splat, planes);

  // Clouds go in waves: enough to occupy the threads, few enough for their points to stay cached.
  const int64_t wave = slabs == 1 ? clouds : lesser(clouds, ceil_div(4 * ctx.threads, slabs));
  const int64_t workers = lesser<int64_t>(ctx.threads, wave * slabs);
  const int sides = nearest ? 0 : 1;  // as a shift: a point has one or two entries
  T* buffers = ctx.scratch<T>(workers * room * kSlabLanes);
  int32_t* tasks_of = slabs > 1 ? ctx.scratch<int32_t>(4 * wave * n) : nullptr;
  int32_t* order = slabs > 1 ? tasks_of + 2 * wave * n : nullptr;

  std::vector<uint8_t> is_crowded(clouds * slabs);
  for (int64_t first = 0; first < clouds; first += wave) {
    const int64_t count = lesser(wave, clouds - first);
    const int32_t tasks = int32_t(count * slabs);
    std::vector<int32_t> starts;
    if (slabs > 1) {
      for (int64_t k = 0; k < count; ++k) {
        const SplatAxis<T> z = splat.axis(first + k, 2);
        const T* heights = points + 3 * (first + k) * n + 2;
        const int32_t own = int32_t(k * slabs);
        int32_t* entries = tasks_of + 2 * k * n;
        for_each(ctx, n, [=](int64_t j) {
          T share;
          const int32_t cell = z.locate(heights[3 * j], share);
          const int32_t below = cell >> shift, above = (cell + 1) >> shift;
          entries[2 * j] = cell >= 0 ? own + below : tasks;
          const bool straddles = (above != below) & (uint32_t(cell + 1) < uint32_t(z.cells));
          entries[2 * j + 1] = straddles ? own + above : tasks;
        });
      }
      starts = distribute(
          ctx, count * n << sides, tasks + 1, [=](int64_t i) { return tasks_of[i << (1 - sides)]; },
          [=](int64_t i, int32_t at) { order[at] = int32_t(first * n + (i >> sides)); });
    }
    // Each worker has a buffer, so no more may start than were counted.
    ctx.threads = int(workers);
    parallel_tasks(ctx, tasks, [&](int64_t task, int worker) {
      const int64_t cloud = first + task / slabs, low = task % slabs * planes;
      const int64_t high = lesser(low + planes, splat.depth);
      const int64_t begin = order ? starts[task] : cloud * n;
      const int64_t end = order ? starts[task + 1] : begin + n;
      const Slab<T> slab{splat,         features,
                         cloud,         int32_t(low),
                         int32_t(high), reinterpret_cast<Lanes*>(buffers) + worker * room};
      simd([=, flag = &is_crowded[first * slabs + task]](auto) {
        for (int64_t base = 0; base <= channels; base += kSlabLanes) {
          memset(slab.sums, 0, room * sizeof(Lanes));
          for (int64_t at = begin; at < end; at += slab.kBlock) slab.add(order, at, end, base);
          slab.write(base, T(floor), volumes, densities);
        }
        if (sizeof(T) > 4 || end - begin <= kCrowded) return;
        const int64_t area = splat.height * splat.width;
        const T* density = densities + cloud * splat.voxels();
        int32_t crowds = 0;
        for (int64_t i = low * area; i < high * area; ++i) crowds += density[i] > kCrowded;
        *flag = crowds > 0;
      });
    });
  }
  parallel_tasks(ctx, clouds, [&](int64_t cloud, int) {
    const uint8_t* flags = &is_crowded[cloud * slabs];
    if (std::count(flags, flags + slabs, 1))
      resum_crowded(splat, features, cloud, floor, volumes, densities);
  });
}

}  // namespace vx::cpu::splat

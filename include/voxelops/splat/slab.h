// Splatting on the CPU. A task adds one cloud's points, in order, into a slab of z planes that
// stays in cache, four lanes to a voxel, and then writes that part of the result once.
#pragma once

#include <voxelops/cpu/runtime.h>
#include <voxelops/splat/footprint.h>

namespace vx::cpu::splat {

// Lane 0 is the density and lane c + 1 is channel c.
constexpr int kSlabLanes = 4;

template <class T>
struct Slab {
  typedef T Lanes __attribute__((vector_size(kSlabLanes * sizeof(T)), aligned(sizeof(T))));
  typedef T Pair __attribute__((vector_size(2 * sizeof(Lanes)), aligned(sizeof(T)), may_alias));
  // Points added, and voxels written, in one step.
  static constexpr int kBlock = 128, kStretch = 256;

  Splat<T> splat;
  In<T> features;
  int64_t cloud;
  int32_t low, high;  // the planes
  Lanes* sums;

  // Planes have a border of one voxel, and two spare rows lead the first. These take the corners
  // that are outside, so adding needs no branch.
  static int64_t row_size(const Splat<T>& splat) { return splat.width + 2; }
  static int64_t plane_size(const Splat<T>& splat) { return (splat.height + 2) * row_size(splat); }
  static int64_t size(const Splat<T>& splat, int64_t planes) {
    return 2 * row_size(splat) + planes * plane_size(splat);
  }

  // Reads the coordinates and lanes `base` on of the points at [begin, begin + count) in `order`,
  // or among all if that is null. Lanes without a channel repeat another, and are never written.
  template <class Channels>
  void read(const int32_t* order, int64_t begin, int count, int64_t end, Channels channels,
            int64_t base, T* coordinates, Lanes* values) const {
    const T *points = splat.points, *rows = features;
    const auto load = [=](int j, int64_t point) {
      const auto lane = [=](int l) {
        return rows[point * channels + std::clamp<int64_t>(base + l - 1, 0, channels - 1)];
      };
      values[j] =
          channels == 0 ? Lanes{1} : Lanes{base == 0 ? 1 : lane(0), lane(1), lane(2), lane(3)};
    };
    if (order) {
      for (int j = 0; j < count; ++j) {
        const int64_t point = order[begin + j], ahead = order[lesser(begin + j + kBlock, end - 1)];
        __builtin_prefetch(points + 3 * ahead, 0, 2);
        __builtin_prefetch(rows + ahead * channels + greater<int64_t>(base - 1, 0), 0, 2);
        memcpy(coordinates + 3 * j, points + 3 * point, 3 * sizeof(T));
        load(j, point);
      }
    } else {
      for (int j = 0; j < count; ++j) load(j, begin + j);
      std::copy_n(points + 3 * begin, 3 * count, coordinates);
    }
    for (int j = 0; splat.mask && j < count; ++j) {
      coordinates[3 * j] =
          splat.mask[order ? order[begin + j] : begin + j] ? coordinates[3 * j] : NAN;
    }
  }

  // Adds one block of points, from position `begin` on.
  void add(const int32_t* order, int64_t begin, int64_t end, int64_t base) const {
    const int count = int(lesser<int64_t>(kBlock, end - begin));
    T coordinates[3 * kBlock], across[2][kBlock], weights[4][kBlock];
    Lanes values[kBlock];
    uint32_t places[2][kBlock];
    if (features.dim(2) == 3) {
      read(order, begin, count, end, std::integral_constant<int64_t, 3>(), 0, coordinates, values);
    } else {
      read(order, begin, count, end, features.dim(2), base, coordinates, values);
    }

    const SplatAxis<T> x = splat.axis(cloud, 0), y = splat.axis(cloud, 1), z = splat.axis(cloud, 2);
    const uint32_t row = uint32_t(row_size(splat)), plane = uint32_t(plane_size(splat));
    const uint32_t first = low, planes = high - low;
    for (int j = 0; j < count; ++j) {
      Footprint<T> at;
      const int32_t column = x.locate(coordinates[3 * j], at.share[0]);
      const int32_t line = y.locate(coordinates[3 * j + 1], at.share[1]);
      const int32_t height = z.locate(coordinates[3 * j + 2], at.share[2]);
      const uint32_t level = uint32_t(lesser(column, line) == kFar ? kFar : height) - first;
      const uint32_t place = level * plane + uint32_t(line + 3) * row + uint32_t(column + 1);
      places[0][j] = level < planes ? place : 0;
      places[1][j] = level + 1 < planes ? place + plane : 0;
      VX_UNROLL
      for (int k = 0; k < 4; ++k) weights[k][j] = at.factor(2 * k, 1) * at.factor(2 * k, 2);
      across[0][j] = at.factor(0, 0);
      across[1][j] = at.factor(1, 0);
    }

    Lanes* const target = sums;
    if (splat.nearest) {
      for (int j = 0; j < count; ++j) target[places[0][j]] += values[j];
      return;
    }
    for (int j = 0; j < count; ++j) {
      // Neighbours along x are adjacent, so one vector serves both.
      const Lanes left = values[j] * across[0][j], right = values[j] * across[1][j];
      const Pair value{left[0], left[1], left[2], left[3], right[0], right[1], right[2], right[3]};
      Lanes *lower = target + places[0][j], *upper = target + places[1][j];
      Lanes* const pairs[] = {lower, lower + row, upper, upper + row};
      VX_UNROLL
      for (int k = 0; k < 4; ++k) *reinterpret_cast<Pair*>(pairs[k]) += value * weights[k][j];
    }
  }

  // Writes lanes `base` on. A positive `floor` divides the features by the density or by itself.
  void write(int64_t base, T floor, Out<T> volumes, Out<T> densities) const {
    const int64_t channels = features.dim(2), voxels = splat.voxels(), width = splat.width;
    const int64_t columns = splat.axis(cloud, 0).cells, rows = splat.axis(cloud, 1).cells;
    const int64_t planes = splat.axis(cloud, 2).cells, area = splat.height * width;
    for (int64_t z = low; z < high; ++z) {
      // Close the plane up in place, without its border and what lies outside the cloud's grid.
      Lanes* plane = sums + (z - low) * plane_size(splat) + 2 * row_size(splat);
      for (int64_t y = 0; y < splat.height; ++y) {
        const int64_t used = y < rows && z < planes ? columns : 0;
        memmove(plane + y * width, plane + (y + 1) * row_size(splat) + 1, used * sizeof(Lanes));
        if (used < width) memset(plane + y * width + used, 0, (width - used) * sizeof(Lanes));
      }
      T* density = densities + cloud * voxels + z * area;
      for (int64_t from = 0; from < area; from += kStretch) {
        const int size = int(lesser<int64_t>(kStretch, area - from));
        const T* packed = reinterpret_cast<const T*>(plane + from);
        T lanes[kSlabLanes][kStretch];
        for (int i = 0; i < size; ++i) {
          for (int lane = 0; lane < kSlabLanes; ++lane)
            lanes[lane][i] = packed[i * kSlabLanes + lane];
        }
        for (int64_t c = base - 1; c < lesser(base - 1 + kSlabLanes, channels); ++c) {
          const T* lane = lanes[c + 1 - base];
          T* target =
              from + (c < 0 ? density : volumes + (cloud * channels + c) * voxels + z * area);
          const bool divide = c >= 0 && floor > 0;
          for (int i = 0; i < size; ++i) {
            target[i] = lane[i] / (divide ? greater(density[from + i], floor) : 1);
          }
        }
      }
    }
  }
};

}  // namespace vx::cpu::splat

// Splatting on the CPU. A task adds one cloud's points, in order, into a slab of z planes that
// stays in cache, four lanes to a voxel, and then writes that part of the result once.
#pragma once

#include <voxelops/cpu/runtime.h>
#include <voxelops/splat.h>

namespace vx {

// Lane 0 is the density and lane c + 1 is channel c.
constexpr int kSlabLanes = 4;

template <class T>
struct Slab {
  typedef T Lanes __attribute__((vector_size(kSlabLanes * sizeof(T)), aligned(sizeof(T))));
  static constexpr int kBlock = 128;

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

  // Adds lanes `base` on of `count` points, `point_at(j)`.
  template <class PointAt>
  void add(int count, PointAt point_at, int64_t base) const {
    T coordinates[3][kBlock], weights[8][kBlock], values[kBlock][kSlabLanes];
    int64_t places[2][kBlock];
    const int64_t channels = features.dim(2);
    for (int j = 0; j < count; ++j) {
      const int64_t point = point_at(j);
      for (int a = 0; a < 3; ++a) coordinates[a][j] = splat.points[3 * point + a];
      if (splat.mask && !splat.mask[point]) coordinates[0][j] = NAN;
      for (int lane = 0; lane < kSlabLanes; ++lane) {
        const int64_t c = base + lane - 1;
        values[j][lane] = within(c, channels) ? features[point * channels + c] : 1;
      }
    }

    const SplatAxis<T> x = splat.axis(cloud, 0), y = splat.axis(cloud, 1), z = splat.axis(cloud, 2);
    const int64_t row = row_size(splat), plane = plane_size(splat);
    for (int j = 0; j < count; ++j) {
      Footprint<T> at;
      const bool live = x.locate(coordinates[0][j], at.cell[0], at.share[0]) &
                        y.locate(coordinates[1][j], at.cell[1], at.share[1]) &
                        z.locate(coordinates[2][j], at.cell[2], at.share[2]);
      const int32_t level = at.cell[2] - low;
      const int64_t place = level * plane + (at.cell[1] + 3) * row + at.cell[0] + 1;
      places[0][j] = live & (uint32_t(level) < uint32_t(high - low)) ? place : 0;
      places[1][j] = live & (uint32_t(level + 1) < uint32_t(high - low)) ? place + plane : 0;
      VX_UNROLL
      for (int corner = 0; corner < 8; ++corner) weights[corner][j] = at.weight(corner);
    }

    Lanes* const target = sums;
    for (int j = 0; j < count; ++j) {
      Lanes value;
      memcpy(&value, values[j], sizeof(value));
      if (splat.nearest) {
        target[places[0][j]] += value;
        continue;
      }
      VX_UNROLL
      for (int corner = 0; corner < 8; ++corner) {
        target[places[corner >> 2][j] + (corner >> 1 & 1) * row + (corner & 1)] +=
            value * weights[corner][j];
      }
    }
  }

  // Writes lanes `base` on. A positive `floor` divides the features by the density or by itself.
  void write(int64_t base, T floor, Out<T> volumes, Out<T> densities) const {
    const int64_t channels = features.dim(2), voxels = splat.voxels(), width = splat.width;
    const int64_t columns = splat.axis(cloud, 0).cells, rows = splat.axis(cloud, 1).cells;
    const int64_t planes = splat.axis(cloud, 2).cells;
    for (int64_t z = low; z < high; ++z) {
      for (int64_t y = 0; y < splat.height; ++y) {
        const int64_t used = y < rows && z < planes ? columns : 0;
        const int64_t offset = (z * splat.height + y) * width;
        const Lanes* row = sums + (z - low) * plane_size(splat) + (y + 3) * row_size(splat) + 1;
        T* density = densities + cloud * voxels + offset;
        for (int64_t c = base - 1; c < lesser(base - 1 + kSlabLanes, channels); ++c) {
          const T* __restrict lane = reinterpret_cast<const T*>(row) + (c + 1 - base);
          T* target = c < 0 ? density : volumes + (cloud * channels + c) * voxels + offset;
          if (c < 0 || floor == 0) {
            for (int64_t x = 0; x < used; ++x) target[x] = lane[x * kSlabLanes];
          } else {
            for (int64_t x = 0; x < used; ++x) {
              target[x] = lane[x * kSlabLanes] / greater(density[x], floor);
            }
          }
          std::fill(target + used, target + width, T(0));
        }
      }
    }
  }
};

}  // namespace vx

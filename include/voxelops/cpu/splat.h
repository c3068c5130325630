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

  // Adds lanes `base` on of `count` points, from position `begin` of `order`, or of all if null.
  void add(const int32_t* order, int64_t begin, int count, int64_t base) const {
    T coordinates[3 * kBlock], weights[8][kBlock];
    Lanes values[kBlock];
    uint32_t places[2][kBlock];

    // Lanes without a channel read some other one, and are not written.
    const int64_t channels = features.dim(2);
    const auto channel = [=](int lane) {
      return std::clamp<int64_t>(base + lane - 1, 0, channels - 1);
    };
    const T* rows = features;
    const T* points = splat.points;
    for (int j = 0; j < count; ++j) {
      const int64_t point = order ? order[begin + j] : begin + j;
      memcpy(coordinates + 3 * j, points + 3 * point, 3 * sizeof(T));
      if (splat.mask && !splat.mask[point]) coordinates[3 * j] = NAN;
      const T* row = rows + point * channels;
      values[j] = channels == 0 ? Lanes{1}
                                : Lanes{base == 0 ? 1 : row[channel(0)], row[channel(1)],
                                        row[channel(2)], row[channel(3)]};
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
      for (int corner = 0; corner < 8; ++corner) weights[corner][j] = at.weight(corner);
    }

    Lanes* const target = sums;
    if (splat.nearest) {
      for (int j = 0; j < count; ++j) target[places[0][j]] += values[j];
      return;
    }
    for (int j = 0; j < count; ++j) {
      const Lanes value = values[j];
      Lanes *lower = target + places[0][j], *upper = target + places[1][j];
      Lanes* const pairs[] = {lower, lower + row, upper, upper + row};
      VX_UNROLL
      for (int corner = 0; corner < 8; ++corner) {
        pairs[corner / 2][corner % 2] += value * weights[corner][j];
      }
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
          if (c < 0 || floor == 0) {
            memcpy(target, lane, size * sizeof(T));
          } else {
            for (int i = 0; i < size; ++i) target[i] = lane[i] / greater(density[from + i], floor);
          }
        }
      }
    }
  }
};

}  // namespace vx

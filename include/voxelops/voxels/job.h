// What both devices' voxelizers are given, and what they write.
#pragma once

#include <voxelops/core/ragged.h>
#include <voxelops/voxels/grid.h>
#include <functional>

namespace vx {

template <class T>
struct VoxelResults {
  Out<T> features;  // [M, slots, C]
  Out<int32_t> coords, counts;
};

template <class T>
struct VoxelJob {
  In<T> points;
  Ragged clouds;
  int64_t max_points, max_voxels;
  bool dense, means;
  int64_t* point_voxel;
  int32_t* point_slot;  // null if neither the caller nor the means need it
};

// Allocates the results once their number is known. Padded ones ignore it.
template <class T>
using AllocateVoxels = std::function<VoxelResults<T>(int64_t voxels)>;

// Writes one channel's mean: into the voxel's unused slots, or as its only row.
template <class T>
VX_FN void store_mean(const Out<T>& features, bool dense, int64_t voxel, int64_t channel,
                      double sum, int32_t count) {
  const T mean = T(sum / greater(count, 1));
  const int64_t slots = features.dim(1), columns = features.dim(2);
  for (int64_t slot = dense ? count : 0; slot < slots; ++slot) {
    features[(voxel * slots + slot) * columns + channel] = mean;
  }
}

}  // namespace vx

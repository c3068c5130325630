// What the voxelizer's kernels are given.
#pragma once

#include <voxelops/cuda/divider.h>
#include <voxelops/cuda/groups.h>
#include <voxelops/cuda/key_set.h>
#include <voxelops/cuda/pack.h>
#include <voxelops/voxels/job.h>

namespace vx::cuda::voxels {

// No slot in the set of cells, or no point in a voxel's slot.
constexpr uint32_t kNone = UINT32_MAX;

struct VoxelNumbering {
  Ragged clouds;
  int32_t max_voxels;
  uint32_t *slot_of, *firsts;  // each point's slot in the set of cells, and each slot's first point
  int32_t *rank, *before;      // the cells before each point, and the voxels before each cloud

  // -1 past its cloud's limit, or if the offsets are bad.
  __device__ int32_t voxel_of(int32_t point, uint32_t slot) const {
    if (before[clouds.parts] < 0) return -1;
    const int64_t cloud = clouds.part_of(point);
    const int32_t number = rank[firsts[slot]] - rank[clouds.begin(cloud)];
    return number < max_voxels ? before[cloud] + number : -1;
  }
};

// The results that say which points a voxel holds.
struct VoxelBooks {
  int32_t *counts, *point_slot, *coords;
  int columns;

  // A voxel without points is padding.
  __device__ void close(int64_t voxel, int32_t count) const {
    counts[voxel] = count;
    if (count > 0) return;
#pragma unroll 1
    for (int axis = 0; axis < columns; ++axis) coords[voxel * columns + axis] = -1;
  }
};

}  // namespace vx::cuda::voxels

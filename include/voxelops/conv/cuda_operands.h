// Features and weights in the form that asynchronous copies need: aligned chunks of 16 bytes.
#pragma once

#include <voxelops/conv/gemm.h>
#include <voxelops/conv/matrices.h>
#include <voxelops/cuda/divider.h>

namespace vx::cuda::conv {

// Rows whose groups each start on a 16-byte boundary and fill whole chunks. Sizes are in bytes.
struct Rows {
  const char* data;
  uint32_t count, stride, group_bytes;

  __device__ const char* at(uint32_t group, uint32_t chunk) const {
    return ptx::indexed(data, ptx::pinned(group * (group_bytes / 16) + chunk), 16u);
  }
  // How many rows have this chunk.
  __device__ uint32_t count_at(uint32_t chunk) const {
    return 16 * chunk < group_bytes ? count : 0;
  }
};

// A weight in which each column of each matrix is like a group of `Rows`.
struct Weight {
  const char* data;
  int32_t by_offset;
  int64_t by_group;
  uint32_t by_column;
  bool rounded;  // to TF32

  __device__ const char* at(int k, uint32_t group, uint32_t chunk) const {
    return ptx::indexed(data + int64_t(k) * by_offset + group * by_group, chunk, 16u);
  }
};

// Copies lines of `depth` elements into chunks, and fills each line's last chunk with zeros.
struct Copy {
  // Strides count elements of the source, and chunks of the destination.
  struct Axis {
    Divider<uint32_t> extent;
    uint32_t to;
    int64_t from;
  };
  const void* from;
  void* to;
  uint32_t count;  // of chunks, and 0 if there is nothing to copy
  Axis axes[4];    // the source's fastest first
  int along;       // the axis that runs along a line
  int paired;      // 1 if it counts twos of chunks, which neighbouring threads write as one sector
  int depth;
  int64_t by_depth;
  bool to_tf32;

  template <class E>
  __device__ __forceinline__ void run(uint32_t i) const {
    constexpr int kSize = gemm::Chunk<E>::kSize;
    if (i >= count) return;
    uint32_t chunk = i & paired, place = chunk, rest = i >> paired;
    const E* source = static_cast<const E*>(from) + chunk * kSize * by_depth;
    VX_UNROLL
    for (int axis = 0; axis < 4; ++axis) {
      const uint32_t index = axis < 3 ? axes[axis].extent.take(rest) : rest;
      source += index * axes[axis].from;
      place += index * axes[axis].to;
      if (axis == along) chunk += index << paired;
    }
    const int present = depth - chunk * kSize;
    gemm::Chunk<E> values{};
    if (present >= kSize) {
      VX_UNROLL
      for (int j = 0; j < kSize; ++j, source += by_depth) values.values[j] = *source;
    } else {
      VX_UNROLL
      for (int j = 0; j < kSize - 1; ++j, source += by_depth) {
        if (j < present) values.values[j] = *source;
      }
    }
    if constexpr (sizeof(E) == 4) {
      VX_UNROLL
      for (int j = 0; j < kSize; ++j) {
        if (to_tf32) values.values[j] = ptx::round_to_tf32(values.values[j]);
      }
    }
    static_cast<gemm::Chunk<E>*>(to)[place] = values;
  }
};

// Elements have `size` bytes. Where an operand cannot be read as it lies, these fill in `copy`.
Rows rows_of(Context& ctx, const void* values, int64_t rows, int64_t groups, int64_t depth,
             int size, Copy& copy);
// A `constant` weight is copied only once.
Weight weight_of(Context& ctx, const void* weight, const Matrices& matrices, int size, bool tf32,
                 bool constant, Copy& copy);

// Makes those copies, in at most one launch.
void align(const Context& ctx, int size, const Copy& first, const Copy& second);

}  // namespace vx::cuda::conv

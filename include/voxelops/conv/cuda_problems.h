// The arguments of the CUDA convolution's generated kernels.
#pragma once

#include <voxelops/conv/cuda_finish.h>
#include <voxelops/conv/cuda_operands.h>
#include <voxelops/conv/cuda_plan.h>

namespace vx::cuda::conv {

// A row of `codegen/conv/variants.py`, for one engine.
template <class Problem>
struct Variant {
  const char *name, *engine;
  bool tensor;
  int rows, columns, depth, warps;
  double cost;
  void (*launch)(const Context&, Blocks, Problem);
};

template <class T>
bool uses_tensor_cores(bool tf32) {
  return sizeof(T) <= 2 || (sizeof(T) == 4 && tf32);
}

template <class T>
struct ForwardProblem {
  Rows features;
  Weight weight;
  Plan plan;
  Finish<T> finish;
  uint32_t columns;
  Divider<uint32_t> groups, panels;  // `panels` tiles lie across a group's columns
  int parts;                         // the steps of an offset
};

// The plan that is kept beside the table, or else a new one.
Plan plan_of(Context& ctx, const Table& table);

// How an offset's pairs are cut into splits, which are summed apart and then added in order. It
// follows from their number and the weight's shape, so neither padding nor the card changes a bit.
struct Splits {
  Divider<uint32_t> most;
  uint32_t least_share;

  __device__ uint32_t share(uint32_t pairs) const {
    return greater(least_share, (most.quotient(pairs / Pairs::kRound) + 1) * Pairs::kRound);
  }
};

// The splits' sums, as [split][matrix][row][pitch], where `pitch` is a multiple of four.
template <class W>
struct Partial {
  W* data;
  int64_t size;  // of a split
  uint32_t rows, pitch;

  // A warp's sums, whose first is in this row and column.
  template <int Down, int Pieces>
  __device__ __forceinline__ void store(W (&sums)[Down][Pieces][4], uint32_t split, uint32_t matrix,
                                        uint32_t top, uint32_t left) const {
    top += threadIdx.x % 32 / 4, left += threadIdx.x % 4 * 2;
    W* line = data + split * size + (int64_t(matrix) * rows + top) * pitch + left;
    const bool whole = top + 16 * Down - 8 < rows && left + 8 * Pieces - 8 < pitch;
    const auto store_where = [&](auto exists) {
      VX_UNROLL
      for (int r = 0; r < 2 * Down; ++r, line += 8 * pitch) {
        VX_UNROLL
        for (int j = 0; j < Pieces; ++j) {
          const Pack<W, 2> two{sums[r / 2][j][r % 2 * 2], sums[r / 2][j][r % 2 * 2 + 1]};
          if (exists(top + 8 * r, left + 8 * j)) two.store(line + 8 * j);
        }
      }
    };
    if (whole) return store_where([](uint32_t, uint32_t) { return true; });
    store_where([&](uint32_t row, uint32_t column) { return row < rows && column < pitch; });
  }
};

// The product of `a` transposed and `b`, which a pair's two rows index.
template <class T>
struct GradientProblem {
  Rows a, b;
  Pairs pairs;
  Splits splits;
  Partial<Wide<T>> partial;
  Divider<uint32_t> groups, tiles, panels;  // a matrix has `tiles`, of which `panels` lie across
};

// Where the weight's gradient goes. An offset's sums are `runs` of four, in the order of `Partial`.
template <class T>
struct Target {
  T* data;
  int64_t by_offset, by_row, by_column;
  uint32_t volume, runs, columns;
  Divider<uint32_t> row_runs, bundles;  // a bundle is 16 offsets

  __device__ __forceinline__ void store(Pack<Wide<T>, 4> sums, uint32_t k, uint32_t run) const {
    uint32_t row = run;
    const uint32_t column = 4 * row_runs.take(row);
    T* to = data + k * by_offset + row * by_row + column * by_column;
    VX_UNROLL
    for (int i = 0; i < 4; ++i, to += by_column) {
      if (i == 0 || column + i < columns) *to = T(sums.values[i]);
    }
  }
};

}  // namespace vx::cuda::conv

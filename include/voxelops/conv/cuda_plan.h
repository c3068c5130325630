// A table as the CUDA kernels read it: rows ordered by neighbour mask, and the operands' alignment.
#pragma once

#include <voxelops/conv/gemm.h>
#include <voxelops/conv/matrices.h>
#include <voxelops/cuda/primitives.h>

namespace vx::cuda::conv {

using gemm::kRows;

// Tiles of 64 output rows with similar masks, so that a tile lacks many offsets altogether.
template <class Word>
struct Plan {
  int64_t volume, tiles;
  Word* outputs;  // [tile][row]: the output row, or -1
  Word* inputs;   // [tile][offset][row]: the input row, or -1
  Word* live;     // [tile][offset]: whether any row has that offset

  Plan(In<int32_t> table, const void* plan)
      : volume(table.dim(1)),
        tiles(ceil_div(table.dim(0), kRows)),
        outputs(static_cast<Word*>(const_cast<void*>(plan))),
        inputs(outputs + tiles * kRows),
        live(inputs + tiles * volume * kRows) {}
};

inline void write_plan(Context& ctx, In<int32_t> table, int64_t inputs, void* plan) {
  const int64_t rows = table.dim(0), volume = table.dim(1);
  const Plan<int32_t> parts(table, plan);
  int32_t* counts = ctx.scratch<int32_t>(2 * volume + 2 * rows);
  int32_t *bits = counts + volume, *masks = bits + volume, *sorted = masks + rows;
  fill_bytes(ctx, counts, 0, volume * sizeof(int32_t));
  fill_bytes(ctx, parts.outputs, 0xff, parts.tiles * kRows * sizeof(int32_t));
  fill_bytes(ctx, parts.live, 0, parts.tiles * volume * sizeof(int32_t));

  // The rarest offsets get the top bits of the sort key. Past 32 offsets, several share a bit.
  for_each(
      ctx, parts.tiles * volume, VX_LAMBDA(int64_t i) {
        const int64_t k = i % volume, begin = i / volume * kRows, end = lesser(begin + kRows, rows);
        int32_t count = 0;
        for (int64_t m = begin; m < end; ++m) count += within(table[m * volume + k], inputs);
        atomicAdd(counts + k, count);
      });
  const int key_bits = int(lesser<int64_t>(volume, 32));
  for_each(
      ctx, volume, VX_LAMBDA(int64_t k) {
        int64_t commoner = 0;
        for (int64_t j = 0; j < volume; ++j) {
          commoner += counts[j] > counts[k] || (counts[j] == counts[k] && j < k);
        }
        bits[k] = int32_t(1u << (commoner * key_bits / volume));
      });
  for_each(
      ctx, rows, VX_LAMBDA(int64_t m) {
        int32_t mask = 0;
        for (int64_t k = 0; k < volume; ++k) {
          if (within(table[m * volume + k], inputs)) mask |= bits[k];
        }
        masks[m] = mask;
      });
  sort_pairs<int32_t>(ctx, masks, nullptr, rows, key_bits, sorted, parts.outputs);

  for_each(
      ctx, parts.tiles * volume * kRows, VX_LAMBDA(int64_t i) {
        const int64_t list = i / kRows, row = parts.outputs[list / volume * kRows + i % kRows];
        const int32_t input = row < 0 ? -1 : table[row * volume + list % volume];
        parts.inputs[i] = within(input, inputs) ? input : -1;
        if (within(input, inputs)) parts.live[list] = 1;
      });
}

inline Plan<const int32_t> plan_of(Context& ctx, In<int32_t> table, int64_t inputs) {
  const int64_t volume = table.dim(1), tiles = ceil_div(table.dim(0), kRows);
  const Ints key = ints(table.dim(0), volume, inputs);
  if (const void* known = ctx.recall(table, key)) return {table, known};
  void* fresh =
      ctx.remember(table, key, tiles * (kRows + volume * kRows + volume) * sizeof(int32_t));
  write_plan(ctx, table, inputs, fresh);
  return {table, fresh};
}

// Rows whose groups each start on a 16-byte boundary and fill whole chunks.
template <class T>
struct Rows {
  const T* data;
  int64_t stride, channels;

  __device__ const T* at(int64_t row, int64_t group, int64_t channel) const {
    const bool present = row >= 0 && channel < channels;
    return present ? data + row * stride + group * channels + channel : nullptr;
  }
};

template <class T>
Rows<T> aligned_rows(Context& ctx, In<T> values, int64_t groups) {
  constexpr int kChunk = gemm::kChunkSize<T>;
  const int64_t channels = values.dim(1) / groups, padded = ceil_div(channels, kChunk) * kChunk;
  if (channels == padded && reinterpret_cast<uintptr_t>(values.data) % 16 == 0) {
    return {values, values.dim(1), channels};
  }
  T* copy = ctx.scratch<T>(values.dim(0) * groups * padded);
  for_each(
      ctx, values.dim(0) * groups * padded, VX_LAMBDA(int64_t i) {
        const int64_t c = i % padded;
        copy[i] = c < channels ? values[i / padded * channels + c] : T(0.f);
      });
  return {copy, groups * padded, padded};
}

// The rule that picks a kernel: calls `run(tile width, whether to use tensor cores)`.
template <class T, class F>
void with_tiling(int64_t columns, bool tf32, const F& run) {
  const auto with_width = [&](auto tensor_cores) {
    if (columns <= 32) return run(std::integral_constant<int, 32>(), tensor_cores);
    run(std::integral_constant<int, 64>(), tensor_cores);
  };
  if constexpr (std::is_same_v<T, float>) {
    if (tf32) return with_width(std::true_type());
  }
  with_width(std::bool_constant<sizeof(T) == 2>());
}

}  // namespace vx::cuda::conv

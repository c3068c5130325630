// Features and weights in the form that asynchronous copies need: aligned chunks of 16 bytes.
#pragma once

#include <voxelops/conv/gemm.h>
#include <voxelops/conv/matrices.h>

namespace vx::cuda::conv {

using gemm::Chunk;
using gemm::kStepChunks;

// Rows whose groups each start on a 16-byte boundary and fill whole chunks.
template <class T>
struct Rows {
  const Chunk<T>* data;
  uint32_t count, stride;
  int chunks;  // of each group, counted from `data`

  // The same rows, from one chunk of one group on.
  __device__ Rows from(int group, int chunk) const {
    return {data + int64_t(group) * chunks + chunk, count, stride, chunks - chunk};
  }

  __device__ gemm::Source<T> at(int32_t row, int chunk = 0) const {
    const bool present = uint32_t(row) < count && chunk < chunks;
    return {data + chunk + uint64_t(present ? uint32_t(row) : 0) * stride, present};
  }
};

template <class T>
Rows<T> aligned_rows(Context& ctx, In<T> values, int64_t groups) {
  const int64_t rows = values.dim(0), channels = values.dim(1) / groups;
  const int64_t chunks = ceil_div(channels, Chunk<T>::kSize), padded = chunks * Chunk<T>::kSize;
  require_range("the features' channels", values.dim(1), 0, kMaxRows);
  const auto rows_at = [=](const T* data) {
    return Rows<T>{reinterpret_cast<const Chunk<T>*>(data), uint32_t(lesser(rows, kMaxExtent)),
                   uint32_t(groups * chunks), int(chunks)};
  };
  if (channels == padded && reinterpret_cast<uintptr_t>(values.data) % 16 == 0) {
    return rows_at(values);
  }
  T* copy = ctx.scratch<T>(rows * groups * padded);
  for_each(
      ctx, rows * groups * padded, VX_LAMBDA(int64_t i) {
        const int64_t c = i % padded;
        copy[i] = c < channels ? values[i / padded * channels + c] : T(0.f);
      });
  return rows_at(copy);
}

// How the offsets and input channels of a sum are cut into steps. Narrow rows share a step, in
// bundles of two or four offsets, and wide rows take several `parts`.
//
// Each series of offsets is summed from zero, and the series are added in order, whether one block
// has them all or each has its own. All of this follows from the weight's shape and type, so a
// row's bits do not depend on the other rows or on their number.
struct Steps {
  int volume, shift, bundles, parts, series_length, series;

  Steps(const Matrices& matrices, int chunk_size) : volume(int(matrices.volume)) {
    constexpr int kLeastSteps = 12, kMostSeries = 9;
    const int64_t chunks = ceil_div(matrices.depth, chunk_size);
    shift = chunks == 1 ? 2 : chunks == 2;
    bundles = int(ceil_div(volume, 1 << shift));
    parts = int(ceil_div(chunks, kStepChunks));
    const int64_t wanted = std::clamp<int64_t>(count() / kLeastSteps, 1, kMostSeries);
    series_length = int(ceil_div(bundles, wanted)) << shift;
    series = int(ceil_div(volume, series_length));
  }

  VX_FN int64_t count() const { return int64_t(bundles) * parts; }
  // Which offset, and which chunk of its row, is chunk `q` of a step.
  VX_FN int offset(int bundle, int q) const { return (bundle << shift) + (q >> (2 - shift)); }
  VX_FN int chunk(int part, int q) const { return part * kStepChunks + (q & (3 >> shift)); }
};

template <class T>
__device__ void round_operand(T& value) {
  if constexpr (std::is_same_v<T, float>) {
    value = bit_cast<float>(ptx::round_to_tf32(bit_cast<uint32_t>(value)));
  }
}

// Writes a weight as chunks [group][step][column][4], which tiles of every shape read. A weight
// that is `constant` is packed only once.
template <class T>
const Chunk<T>* packed_weight(Context& ctx, const T* weight, Matrices matrices, Steps steps,
                              bool tf32, bool constant) {
  const int64_t count = matrices.groups * steps.count() * matrices.columns * kStepChunks;
  const Ints key = ints(matrices.volume, matrices.groups, matrices.depth, matrices.columns,
                        matrices.by_offset, matrices.by_input, matrices.by_output, tf32);
  if (const void* known = constant ? ctx.recall(weight, key) : nullptr) {
    return static_cast<const Chunk<T>*>(known);
  }
  Chunk<T>* packed = constant ? static_cast<Chunk<T>*>(ctx.remember(weight, key, 16 * count))
                              : ctx.scratch<Chunk<T>>(count);
  for_each(
      ctx, count, VX_LAMBDA(int64_t i) {
        // Neighbouring threads take neighbouring offsets, which torch's layout keeps together.
        const int64_t line = i / kStepChunks / steps.bundles, channel = line / steps.parts;
        const int q = i % kStepChunks, bundle = i / kStepChunks % steps.bundles;
        const int part = line % steps.parts, k = steps.offset(bundle, q);
        const int64_t group = channel / matrices.columns, column = channel % matrices.columns;
        Chunk<T> chunk;
        VX_UNROLL
        for (int j = 0; j < Chunk<T>::kSize; ++j) {
          const int64_t c = int64_t(steps.chunk(part, q)) * Chunk<T>::kSize + j;
          const bool present = k < steps.volume && c < matrices.depth;
          chunk.values[j] = present ? weight[matrices.at(k, group, c, column)] : T(0.f);
          if (tf32) round_operand(chunk.values[j]);
        }
        const int64_t step = (group * steps.bundles + bundle) * steps.parts + part;
        packed[(step * matrices.columns + column) * kStepChunks + q] = chunk;
      });
  return packed;
}

// Calls `run(whether to use the tensor cores)`.
template <class T, class F>
void with_engine(bool tf32, const F& run) {
  if constexpr (std::is_same_v<T, float>) {
    if (tf32) return run(std::true_type());
  }
  run(std::bool_constant<sizeof(T) <= 2>());
}

}  // namespace vx::cuda::conv

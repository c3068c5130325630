// Rows and points moved by an index.
#pragma once

#include <voxelops/scatter/index.h>
#include <vx/scatter/declared.h>

#ifdef VX_CUDA
#include <voxelops/scatter/cuda.h>
#else
#include <voxelops/scatter/cpu.h>
#endif

namespace vx::VX_DEVICE::scatter {

inline int64_t bits_of(Scalar value, DType dtype) {
  switch (dtype) {
    case DType::float64:
      return bit_cast<int64_t>(value.real);
    case DType::float32:
      return bit_cast<int32_t>(float(value.real));
    case DType::float16:
      return bit_cast<int16_t>(Half(float(value.real)));
    case DType::bfloat16:
      return bit_cast<int16_t>(BFloat16(float(value.real)));
    default:
      return value.whole;
  }
}

template <class T, class I>
void gather(Context& ctx, const GatherOp<T, I>& op) {
  const In<int32_t> rows = narrow_index(ctx, op.index, -1, op.n, op.check);
  const Out<T> out = op.out(ctx);
  if (out.numel()) gather_rows(ctx, op.src, rows, op.keep, bits_of(op.fill, op.dtype_T), out);
}

template <class T, class I>
void validate(const ScatterOp<T, I>& op) {
  require_range("size", op.size, 0, kMaxRows);
  require(!op.track || op.reduce >= Reduce::max, "only maxima and minima can be tracked");
}

template <class T, class I>
void scatter(Context& ctx, const ScatterOp<T, I>& op) {
  const In<int32_t> rows = narrow_index(ctx, op.index, -1, op.size, op.check);
  const Out<T> out = op.out(ctx);
  const Out<int32_t> counts = op.counts(ctx);
  const Out<uint8_t> won = op.won(ctx);
  if (op.reduce < Reduce::max) {
    scatter_sum(ctx, op.src, rows, op.reduce == Reduce::mean, out, counts);
  } else {
    scatter_extreme(ctx, op.src, rows, op.reduce == Reduce::min, out, counts, won);
  }
}

template <class T, class I>
void validate(const GatherPointsOp<T, I>& op) {
  require_rows("features, over the whole batch,", op.b * op.n);
  require_rows("index", op.b * op.m);
}

template <class T, class I>
void gather_points(Context& ctx, const GatherPointsOp<T, I>& op) {
  const In<int32_t> columns = narrow_index(ctx, op.index, 0, op.n, op.check);
  const Out<T> out = op.out(ctx);
  if (out.numel()) gather_columns(ctx, op.features, columns, out);
}

template <class T, class I>
void validate(const SumPointsOp<T, I>& op) {
  require_range("size", op.size, 0, kMaxRows);
  require_rows("the result, over the whole batch,", op.b * op.size);
  require_rows("index", op.b * op.m);
}

template <class T, class I>
void sum_points(Context& ctx, const SumPointsOp<T, I>& op) {
  const Out<T> out = op.out(ctx);
  if (out.numel()) sum_columns(ctx, op.src, narrow_index(ctx, op.index, 0, op.size, false), out);
}

// As many offsets as a CUDA kernel's arguments have room for.
struct OffsetRun {
  static constexpr int kSize = 960;
  int32_t values[kSize];
};

inline void write_offsets(Context& ctx, const HostInts& rows, int64_t* offsets) {
  const int64_t count = int64_t(rows.size()) + 1;
  for (int64_t first = 0, total = 0; first < count; first += OffsetRun::kSize) {
    const int64_t size = lesser<int64_t>(OffsetRun::kSize, count - first);
    OffsetRun run{};
    for (int64_t j = 0; j < size; ++j) {
      run.values[j] = int32_t(total);
      if (first + j == count - 1) break;
      require_range("rows", rows[first + j], 0, kMaxRows - total);
      total += rows[first + j];
    }
    for_each(ctx, size, VX_LAMBDA(int64_t j) { offsets[first + j] = run.values[j]; });
  }
}

template <class T>
void ragged_offsets(Context& ctx, const RaggedOffsetsOp<T>& op) {
  write_offsets(ctx, op.rows, op.offsets(ctx));
}

}  // namespace vx::VX_DEVICE::scatter

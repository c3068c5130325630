// Rows and points moved by an index.
#pragma once

#include <voxelops/scatter/index.h>
#include <vx/scatter/declared.h>
#include <vx/scatter/kernels.h>

#ifdef VX_CUDA
#include <voxelops/scatter/cuda.h>
#else
#include <voxelops/scatter/cpu.h>
#endif

namespace vx::VX_DEVICE::scatter {

template <class I>
In<int32_t> narrow_index(Context& ctx, In<I> index, int64_t least, int64_t size, bool check) {
  const int64_t n = index.numel();
  int32_t* rows = ctx.scratch<int32_t>(n + 1);
  int32_t* stray = check ? rows + n : nullptr;
  if (check) fill_bytes(ctx, stray, 0, sizeof(int32_t));
  NarrowIndex<I>::launch(ctx, n, index, least, size, rows, stray);
  if (const int64_t first = check ? INT32_MAX - read(ctx, stray, 1)[0] : n; first < n) {
    fail(Fault::index, "index must be at least ", least, " and below ", size, ", got ",
         read(ctx, index + first, 1)[0], " at position ", first);
  }
  return {rows, {n, 1, 1, 1, 1}};
}

template In<int32_t> narrow_index(Context&, In<int32_t>, int64_t, int64_t, bool);
template In<int32_t> narrow_index(Context&, In<int64_t>, int64_t, int64_t, bool);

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
    CopyOffsets::launch(ctx, size, run, offsets + first);
  }
}

template <class T>
void ragged_offsets(Context& ctx, const RaggedOffsetsOp<T>& op) {
  write_offsets(ctx, op.rows, op.offsets(ctx));
}

}  // namespace vx::VX_DEVICE::scatter

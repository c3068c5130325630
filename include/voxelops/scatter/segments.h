// Indices that go with a scatter: the rows that won, each row's segment, and rows in a batch.
#pragma once

#include <voxelops/scatter/index.h>
#include <vx/scatter/declared.h>
#include <vx/scatter/segment_kernels.h>

#ifdef VX_CUDA
#include <voxelops/scatter/cuda_segments.h>
#else
#include <voxelops/scatter/cpu_segments.h>
#endif

namespace vx::VX_DEVICE::scatter {

template <class I>
void validate(const WinningRowsOp<I>& op) {
  require_range("size", op.size, 0, kMaxRows);
}

template <class I>
void winning_rows(Context& ctx, const WinningRowsOp<I>& op) {
  const Out<int64_t> rows = op.rows(ctx);
  fill_bytes(ctx, rows, 0xff, rows.numel() * sizeof(int64_t));
  list_winners<I>(ctx, op.won, op.index, op.size, rows);
}

inline void segment_index(Context& ctx, const SegmentIndexOp& op) {
  require_range("rows", op.rows, 0, kMaxRows);
  require(op.bounds > 1, "offsets must have at least 2 entries, got ", op.bounds);
  find_segments(ctx, Ragged(op.offsets, op.rows), op.index(ctx));
}

template <class I>
void validate(const CheckedIndexOp<I>& op) {
  require_range("least", op.least, -1, 0);
  require_range("size", op.size, 0, kMaxRows);
}

template <class I>
void checked_index(Context& ctx, const CheckedIndexOp<I>& op) {
  check_index(ctx, op.index, op.least, op.size, op.rows(ctx));
}

template <class I>
void validate(const BatchRowsOp<I>& op) {
  require_range("size", op.size, 0, kMaxRows);
  require_rows("features, over the whole batch,", op.b * op.size);
  require_rows("indices", op.b * op.m);
}

template <class I>
void batch_rows(Context& ctx, const BatchRowsOp<I>& op) {
  const int32_t* local = narrow_index(ctx, op.index, -1, op.size, op.check);
  AddBatchStarts::launch(ctx, op.b * op.m, local, uint32_t(op.m), uint32_t(op.size), op.rows(ctx));
}

}  // namespace vx::VX_DEVICE::scatter

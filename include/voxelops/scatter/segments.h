// Indices that go with a scatter: the rows that won, each row's segment, and rows in a batch.
#pragma once

#include <voxelops/scatter/index.h>
#include <vx/scatter/declared.h>

namespace vx::VX_DEVICE::scatter {

// The channels that one step of a loop takes.
#ifdef VX_CUDA
constexpr int kChannelRun = 1;
#else
constexpr int kChannelRun = 256;
#endif

template <class I>
void validate(const WinningRowsOp<I>& op) {
  require_range("size", op.size, 0, kMaxRows);
}

template <class I>
void winning_rows(Context& ctx, const WinningRowsOp<I>& op) {
  const Out<int64_t> rows = op.rows(ctx);
  const uint8_t* won = op.won;
  const I* index = op.index;
  const int64_t channels = op.c, size = op.size;
  fill_bytes(ctx, rows, 0xff, rows.numel() * sizeof(int64_t));
  const int64_t runs = ceil_div(channels, kChannelRun);
  for_each(
      ctx, op.n * runs, VX_LAMBDA(int64_t at) {
        const int64_t i = at / runs, first = at % runs * kChannelRun;
        if (!within(index[i], size)) return;
        // The winners first, without a branch that could not be predicted.
        const int width = int(lesser<int64_t>(kChannelRun, channels - first));
        uint8_t winners[kChannelRun];
        int count = 0;
        for (int c = 0; c < width; ++c) {
          winners[count] = uint8_t(c);
          count += won[i * channels + first + c] != 0;
        }
        for (int j = 0; j < count; ++j) rows[index[i] * channels + first + winners[j]] = i;
      });
}

inline void segment_index(Context& ctx, const SegmentIndexOp& op) {
  require_range("rows", op.rows, 0, kMaxRows);
  require(op.bounds > 1, "offsets must have at least 2 entries, got ", op.bounds);
  int32_t* index = op.index(ctx);
  for_each_row(
      ctx, Ragged(op.offsets, op.rows), "offsets",
      VX_LAMBDA(int64_t row, int32_t part) { index[row] = part; });
}

template <class I>
void validate(const CheckedIndexOp<I>& op) {
  require_range("least", op.least, -1, 0);
  require_range("size", op.size, 0, kMaxRows);
}

template <class I>
void checked_index(Context& ctx, const CheckedIndexOp<I>& op) {
  int32_t* rows = op.rows(ctx);
#ifdef VX_CUDA
  for_each(
      ctx, op.n, VX_LAMBDA(int64_t i) {
        const int64_t row = op.index[i];
        assert(op.least <= row && row < op.size && "index out of range");
        rows[i] = int32_t(row);
      });
#else
  const int32_t* narrow = narrow_index(ctx, op.index, op.least, op.size, true);
  for_each(ctx, op.n, [=](int64_t i) { rows[i] = narrow[i]; });
#endif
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
  int32_t* rows = op.rows(ctx);
  const uint32_t m = uint32_t(op.m), size = uint32_t(op.size);
  for_each(
      ctx, op.b * op.m, VX_LAMBDA(int64_t i) {
        rows[i] = local[i] < 0 ? -1 : local[i] + int32_t(uint32_t(i) / m * size);
      });
}

}  // namespace vx::VX_DEVICE::scatter

// Pooling over (row, cell) pairs. A row may be in many cells, and is never copied for them.
#pragma once

#include <voxelops/core/device.h>
#include <voxelops/scatter/beats.h>
#include <vx/roi/declared.h>

namespace vx::VX_DEVICE::roi {

// A thread takes a block of channels on the CPU, and one on CUDA, where a warp reads along them.
#ifdef VX_CUDA
constexpr int64_t kChannelBlock = 1;
#else
constexpr int64_t kChannelBlock = 256;
#endif

// The pairs, grouped by `keys`. One with either index out of range is in no group.
inline Groups group_pairs(Context& ctx, In<int64_t> keys, int64_t groups, const int64_t* others,
                          int64_t limit) {
  int32_t* index = ctx.scratch<int32_t>(keys.dim(0) + 1);
  for_each(
      ctx, keys.dim(0), VX_LAMBDA(int64_t i) {
        index[i] = within(keys[i], groups) && within(others[i], limit) ? int32_t(keys[i]) : -1;
      });
  return group_by(ctx, static_cast<const int32_t*>(index), keys.dim(0), groups);
}

// Runs `body(group, first channel, width)` for each group's blocks of channels.
template <class F>
void for_each_block(Context& ctx, int64_t groups, int64_t channels, F body) {
  const int64_t blocks = ceil_div(channels, kChannelBlock);
  for_each(
      ctx, groups * blocks,
      VX_LAMBDA(int64_t task) {
        const int64_t group = blocks == 1 ? task : task / blocks;
        const int64_t first = (task - group * blocks) * kChannelBlock;
        body(group, first, kChannelBlock == 1 ? 1 : lesser(+kChannelBlock, channels - first));
      },
      512);
}

// Writes each cell's extreme and the first row that has it. Either of the two may be null. An empty
// cell gets 0, and no winner is written for it.
template <class T>
void pool_extremes(Context& ctx, In<T> src, const int64_t* rows, Groups cells, bool least, T* out,
                   int32_t* winners) {
  const int64_t channels = src.dim(1);
  const Wide<T> sign = least ? -1 : 1;
  for_each_block(
      ctx, cells.count, channels, VX_LAMBDA(int64_t cell, int64_t first, int64_t width) {
        const int32_t begin = cells.starts[cell], end = cells.starts[cell + 1];
        const int64_t to = cell * channels + first;
        if (begin == end) {
          for (int64_t c = 0; out && c < width; ++c) out[to + c] = T(0.f);
          return;
        }
        Wide<T> best[kChannelBlock];
        int32_t won[kChannelBlock];
        int32_t row = int32_t(rows[cells.order[begin]]);
        const T* values = src + row * channels + first;
        for (int64_t c = 0; c < width; ++c) best[c] = sign * Wide<T>(values[c]), won[c] = row;
        for (int32_t at = begin + 1; at < end; ++at) {
          row = int32_t(rows[cells.order[at]]);
          values = src + row * channels + first;
          for (int64_t c = 0; c < width; ++c) {
            const Wide<T> value = sign * Wide<T>(values[c]);
            const bool wins = beats(value, best[c]);
            best[c] = wins ? value : best[c];
            won[c] = wins ? row : won[c];
          }
        }
        for (int64_t c = 0; out && c < width; ++c) out[to + c] = T(sign * best[c]);
        for (int64_t c = 0; winners && c < width; ++c) winners[to + c] = won[c];
      });
}

template <class T>
void validate(const PoolCellsOp<T>& op) {
  require_range("size", op.size, 0, kMaxRows);
  require(!op.track || op.reduce >= Reduce::max, "only maxima and minima can be tracked");
}

template <class T>
void pool_cells(Context& ctx, const PoolCellsOp<T>& op) {
  const In<T> src = op.src;
  const int64_t *rows = op.rows, channels = op.c;
  T* out = op.out(ctx);
  const Out<int32_t> winners = op.winners(ctx);
  const Groups cells = group_pairs(ctx, op.cells, op.size, rows, op.n);
  if (op.reduce >= Reduce::max) {
    fill_bytes(ctx, winners, 0xff, winners.numel() * sizeof(int32_t));
    return pool_extremes<T>(ctx, src, rows, cells, op.reduce == Reduce::min, out,
                            op.track ? winners.data : nullptr);
  }
  const bool mean = op.reduce == Reduce::mean;
  for_each_block(
      ctx, cells.count, channels, VX_LAMBDA(int64_t cell, int64_t first, int64_t width) {
        const int32_t begin = cells.starts[cell], end = cells.starts[cell + 1];
        T* to = out + cell * channels + first;
        if (begin == end) {
          for (int64_t c = 0; c < width; ++c) to[c] = T(0.f);
          return;
        }
        double sums[kChannelBlock];
        for (int64_t c = 0; c < width; ++c) sums[c] = 0;
        for (int32_t at = begin; at < end; ++at) {
          const T* values = src + rows[cells.order[at]] * channels + first;
          for (int64_t c = 0; c < width; ++c) sums[c] += Wide<T>(values[c]);
        }
        const double share = mean ? 1.0 / (end - begin) : 1;
        for (int64_t c = 0; c < width; ++c) to[c] = T(Wide<T>(sums[c] * share));
      });
}

template <class T>
void validate(const PoolCellsGradientOp<T>& op) {
  require_range("inputs", op.inputs, 0, kMaxRows);
  require(op.reduce < Reduce::max || op.n == op.inputs, "src must have ", op.inputs, " rows");
}

template <class T>
void pool_cells_gradient(Context& ctx, const PoolCellsGradientOp<T>& op) {
  const T* grad = op.grad;
  const int64_t *cell_of = op.cells, channels = op.c;
  T* out = op.out(ctx);
  const Groups rows = group_pairs(ctx, op.rows, op.inputs, cell_of, op.size);
  const Groups cells = group_pairs(ctx, op.cells, op.size, op.rows, op.inputs);
  const bool mean = op.reduce == Reduce::mean;
  int32_t* winners = op.reduce < Reduce::max ? nullptr : ctx.scratch<int32_t>(op.size * channels);
  if (winners) {
    pool_extremes<T>(ctx, op.src, op.rows, cells, op.reduce == Reduce::min, nullptr, winners);
  }
  for_each_block(
      ctx, rows.count, channels, VX_LAMBDA(int64_t row, int64_t first, int64_t width) {
        double sums[kChannelBlock];
        for (int64_t c = 0; c < width; ++c) sums[c] = 0;
        for (int32_t at = rows.starts[row]; at < rows.starts[row + 1]; ++at) {
          const int64_t cell = cell_of[rows.order[at]], from = cell * channels + first;
          const Wide<T> count = Wide<T>(mean ? cells.starts[cell + 1] - cells.starts[cell] : 1);
          if (!winners) {
            for (int64_t c = 0; c < width; ++c) sums[c] += Wide<T>(grad[from + c]) / count;
            continue;
          }
          for (int64_t c = 0; c < width; ++c) {
            const Wide<T> value = Wide<T>(grad[from + c]);
            sums[c] += winners[from + c] == int32_t(row) ? value : 0;
          }
        }
        for (int64_t c = 0; c < width; ++c) out[row * channels + first + c] = T(Wide<T>(sums[c]));
      });
}

}  // namespace vx::VX_DEVICE::roi

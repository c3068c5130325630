// `cpu.h`'s functions on CUDA: a thread for each output element, after grouping by destination.
#pragma once

#include <voxelops/cuda/groups.h>
#include <voxelops/scatter/beats.h>

namespace vx::cuda::scatter {

// A value and the row that it came from, or -1 for none yet.
template <class A>
struct Best {
  A value;
  int32_t row;
};

struct KeepBest {
  template <class A>
  VX_FN Best<A> operator()(Best<A> best, Best<A> later) const {
    return best.row < 0 || beats(later.value, best.value) ? later : best;
  }
};

inline Groups group_and_count(Context& ctx, In<int32_t> rows, Out<int32_t> counts) {
  const Groups groups = group_by<int32_t>(ctx, rows, rows.dim(0), counts.dim(0));
  for_each(
      ctx, groups.count,
      VX_LAMBDA(int64_t g) { counts[g] = groups.starts[g + 1] - groups.starts[g]; });
  return groups;
}

// `fill` goes where the row is -1, and where `keep`, shaped like `out`, is zero.
template <class T>
void gather_rows(Context& ctx, In<T> src, In<int32_t> rows, In<uint8_t> keep, int64_t fill,
                 Out<T> out) {
  const int64_t width = out.dim(1);
  for_each(
      ctx, out.numel(), VX_LAMBDA(int64_t i) {
        const int64_t row = rows[i / width];
        out[i] = row < 0 || (keep && !keep[i]) ? T(fill) : src[row * width + i % width];
      });
}

template <class T>
void scatter_sum(Context& ctx, In<T> src, In<int32_t> rows, bool mean, Out<T> out,
                 Out<int32_t> counts) {
  using A = Wide<T>;
  const int64_t channels = src.dim(1);
  reduce_groups(
      ctx, group_and_count(ctx, rows, counts), channels, A(0),
      VX_LAMBDA(int64_t i, int64_t c)->A { return A(src[i * channels + c]); }, Plus(),
      VX_LAMBDA(int64_t g, int64_t c, A sum) {
        out[g * channels + c] = T(mean ? sum / A(greater(counts[g], 1)) : sum);
      });
}

// `won`, shaped like `src` or empty, marks the first element that gave each result.
template <class T>
void scatter_extreme(Context& ctx, In<T> src, In<int32_t> rows, bool least, Out<T> out,
                     Out<int32_t> counts, Out<uint8_t> won) {
  const Wide<T> sign = least ? -1 : 1;
  using A = Wide<T>;
  const int64_t channels = src.dim(1);
  if (won) fill_bytes(ctx, won, 0, won.numel());
  reduce_groups(
      ctx, group_and_count(ctx, rows, counts), channels, Best<A>{0, -1},
      VX_LAMBDA(int64_t i, int64_t c)->Best<A> {
        return {sign * A(src[i * channels + c]), int32_t(i)};
      },
      KeepBest(),
      VX_LAMBDA(int64_t g, int64_t c, Best<A> best) {
        out[g * channels + c] = T(best.row < 0 ? A(0) : sign * best.value);
        if (won && best.row >= 0) won[best.row * channels + c] = 1;
      });
}

template <class T>
void gather_columns(Context& ctx, In<T> src, In<int32_t> columns, Out<T> out) {
  // A thread reads its index once for a few channels, whose loads are then in flight together.
  constexpr int kChannels = 4;
  const int64_t channels = src.dim(1), n = src.dim(2), m = out.dim(2);
  const int64_t parts = ceil_div(channels, kChannels);
  for_each(
      ctx, src.dim(0) * parts * m, VX_LAMBDA(int64_t i) {
        const int64_t j = i % m, batch = i / m / parts, base = i / m % parts * kChannels;
        const int64_t column = columns[batch * m + j], row = batch * channels + base;
        T values[kChannels];
        VX_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          values[c] = column >= 0 && base + c < channels ? src[(row + c) * n + column] : T(0);
        }
        VX_UNROLL
        for (int c = 0; c < kChannels; ++c) {
          if (base + c < channels) out[(row + c) * m + j] = values[c];
        }
      });
}

template <class T>
void sum_columns(Context& ctx, In<T> src, In<int32_t> columns, Out<T> out) {
  const int64_t batches = src.dim(0), channels = src.dim(1), m = src.dim(2), n = out.dim(2);
  int32_t* targets = ctx.scratch<int32_t>(batches * m);
  for_each(
      ctx, batches * m,
      VX_LAMBDA(int64_t i) { targets[i] = columns[i] < 0 ? -1 : int32_t(i / m * n + columns[i]); });
  reduce_groups(
      ctx, group_by<int32_t>(ctx, targets, batches * m, batches * n), channels, T(0),
      VX_LAMBDA(int64_t i, int64_t c)->T { return src[(i / m * channels + c) * m + i % m]; },
      Plus(),
      VX_LAMBDA(int64_t g, int64_t c, T sum) { out[(g / n * channels + c) * n + g % n] = sum; });
}

}  // namespace vx::cuda::scatter

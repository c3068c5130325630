// Gathers and scatters on the CPU: a thread owns whole output rows and writes each one once.
// Indices are int32, and -1 stands for none.
#pragma once

#include <voxelops/cpu/groups.h>
#include <voxelops/scatter/beats.h>

namespace vx::cpu::scatter {

constexpr int64_t kLine = 64;
// Channels that are reduced together, in the first cache.
constexpr int64_t kChunk = 256;
// A long sum adds runs of this many rows, and then their sums in float64.
constexpr int64_t kRun = 256;

// The grain of a loop whose steps each touch this many elements.
inline int64_t grain_for(int64_t elements) { return ceil_div(4 * kGrain, elements + 1); }

// Asks for the start of a row. The processor's own prefetcher takes over in a long one.
template <class T>
VX_FN void prefetch_row(const T* row, int64_t width) {
  const int64_t bytes = lesser<int64_t>(width * sizeof(T), 8 * kLine);
  for (int64_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(reinterpret_cast<const char*>(row) + at, 0, 2);
  }
}

// The row at position `at` of the groups' order, from channel `base` on.
template <class T>
VX_FN const T* member(const In<T>& src, const Groups& groups, int64_t at, int64_t base) {
  const int64_t ahead = groups.order[lesser(at + 12, groups.items - 1)];
  prefetch_row(src + ahead * src.dim(1) + base, src.dim(1) - base);
  return src + groups.order[at] * src.dim(1) + base;
}

// Calls `reduce(begin, end, base, width, target)` for each group's chunks of channels.
template <class T, class Reduce>
void for_each_chunk(Context& ctx, Groups groups, Out<T> out, int32_t* counts, Reduce reduce) {
  const int64_t channels = out.dim(1);
  for_each(
      ctx, groups.count,
      [=](int64_t g) {
        const int64_t begin = groups.starts[g], end = groups.starts[g + 1];
        counts[g] = int32_t(end - begin);
        for (int64_t base = 0; base < channels; base += kChunk) {
          const int width = int(lesser(kChunk, channels - base));
          T* target = out + g * channels + base;
          prefetch_row(out + lesser(g + 8, groups.count - 1) * channels + base, width);
          if (begin < end) {
            reduce(begin, end, base, width, target);
          } else {
            memset(static_cast<void*>(target), 0, width * sizeof(T));
          }
        }
      },
      grain_for((groups.items / (groups.count + 1) + 1) * channels));
}

// `fill` goes where the row is -1, and where `keep`, shaped like `out`, is zero.
template <class T>
void gather_rows(Context& ctx, In<T> src, In<int32_t> rows, In<uint8_t> keep, int64_t fill,
                 Out<T> out) {
  const int64_t n = out.dim(0), width = out.dim(1);
  const T blank = T(fill);
  if (width == 1 && !keep) {
    return for_each(ctx, n, [=](int64_t i) { out[i] = rows[i] < 0 ? blank : src[rows[i]]; });
  }
  for_each(
      ctx, n,
      [=](int64_t i) {
        if (src) prefetch_row(src + greater(rows[lesser(i + 8, n - 1)], 0) * width, width);
        T* __restrict target = out + i * width;
        if (rows[i] < 0) return void(std::fill_n(target, width, blank));
        const T* row = src + rows[i] * width;
        if (!keep) return void(memcpy(target, row, width * sizeof(T)));
        const uint8_t* kept = keep + i * width;
        for (int64_t c = 0; c < width; ++c) {
          const T value = row[c];
          target[c] = kept[c] ? value : blank;
        }
      },
      grain_for(width));
}

template <class T>
void scatter_sum(Context& ctx, In<T> src, In<int32_t> rows, bool mean, Out<T> out,
                 Out<int32_t> counts) {
  const Groups groups = group_by(ctx, rows, src.dim(0), out.dim(0));
  for_each_chunk(ctx, groups, out, counts,
                 [=](int64_t begin, int64_t end, int64_t base, int width, T* target) {
                   Wide<T> sums[kChunk];
                   const auto add_run = [&](int64_t from) {
                     const T* row = member(src, groups, from, base);
                     for (int c = 0; c < width; ++c) sums[c] = 0 + Wide<T>(row[c]);
                     for (int64_t at = from + 1; at < lesser(from + kRun, end); ++at) {
                       row = member(src, groups, at, base);
                       for (int c = 0; c < width; ++c) sums[c] += Wide<T>(row[c]);
                     }
                   };
                   const int64_t divisor = mean ? end - begin : 1;
                   if (end - begin <= kRun) {
                     add_run(begin);
                     for (int c = 0; c < width; ++c) target[c] = T(sums[c] / Wide<T>(divisor));
                     return;
                   }
                   double totals[kChunk] = {};
                   for (int64_t from = begin; from < end; from += kRun) {
                     add_run(from);
                     for (int c = 0; c < width; ++c) totals[c] += sums[c];
                   }
                   for (int c = 0; c < width; ++c)
                     target[c] = T(Wide<T>(totals[c] / double(divisor)));
                 });
}

// `won`, shaped like `src` or empty, marks the first element that gave each result.
template <class T>
void scatter_extreme(Context& ctx, In<T> src, In<int32_t> rows, bool least, Out<T> out,
                     Out<int32_t> counts, Out<uint8_t> won) {
  const Wide<T> sign = least ? -1 : 1;
  const int64_t channels = src.dim(1);
  const Groups groups = group_by(ctx, rows, src.dim(0), out.dim(0));
  for_each_chunk(ctx, groups, out, counts,
                 [=](int64_t begin, int64_t end, int64_t base, int width, T* target) {
                   const T* row = member(src, groups, begin, base);
                   Wide<T> best[kChunk];
                   int32_t winner[kChunk];
                   for (int c = 0; c < width; ++c) {
                     best[c] = sign * Wide<T>(row[c]);
                     winner[c] = int32_t(begin);
                   }
                   for (int32_t at = int32_t(begin) + 1; at < end; ++at) {
                     row = member(src, groups, at, base);
                     for (int c = 0; c < width; ++c) {
                       const Wide<T> value = sign * Wide<T>(row[c]);
                       const bool better = beats(value, best[c]);
                       best[c] = better ? value : best[c];
                       winner[c] = better ? at : winner[c];
                     }
                   }
                   for (int c = 0; c < width; ++c) target[c] = T(sign * best[c]);
                   for (int32_t at = int32_t(begin); won && at < end; ++at) {
                     uint8_t* marks = won + groups.order[at] * channels + base;
                     for (int c = 0; c < width; ++c) marks[c] = winner[c] == at;
                   }
                 });
  for (int64_t at = groups.starts[groups.count]; won && at < groups.items; ++at) {
    memset(won + groups.order[at] * channels, 0, channels);
  }
}

template <class T>
void gather_columns(Context& ctx, In<T> src, In<int32_t> columns, Out<T> out) {
  const int64_t channels = src.dim(1), n = src.dim(2), m = out.dim(2);
  const int64_t rows = src.dim(0) * channels;
  // Where most of a row's cache lines are wanted, the next row streams in during this one.
  constexpr int64_t kStep = 16;
  const int64_t lines = ceil_div(n * sizeof(T), kLine);
  const int64_t pace = lines <= m && lines <= 4096 ? ceil_div(lines * kStep, m) : 0;
  parallel_ranges(ctx, Split(ctx, rows, grain_for(m)), [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      const T* row = src + r * n;
      const char* next = reinterpret_cast<const char*>(row + n);
      const int32_t* picks = columns + r / channels * m;
      T* target = out + r * m;
      const auto pick = [=](int64_t j) { target[j] = picks[j] < 0 ? T(0) : row[picks[j]]; };
      int64_t j = 0;
      for (int64_t line = r + 1 < end ? 0 : lines; j + kStep <= m; j += kStep) {
        for (const int64_t stop = lesser(line + pace, lines); line < stop; ++line) {
          __builtin_prefetch(next + line * kLine, 0, 2);
        }
        VX_UNROLL
        for (int k = 0; k < kStep; ++k) pick(j + k);
      }
      for (; j < m; ++j) pick(j);
    }
  });
}

template <class T>
void sum_columns(Context& ctx, In<T> src, In<int32_t> columns, Out<T> out) {
  const int64_t channels = src.dim(1), m = src.dim(2), n = out.dim(2);
  const Split split(ctx, src.dim(0) * channels, grain_for(m + n));
  // Only this many terms could make one sum long enough to need float64.
  double* totals = m > 32 * kRun ? ctx.scratch<double>(split.parts * n) : nullptr;
  parallel_ranges(ctx, split, [&](int64_t part, int64_t begin, int64_t end) {
    for (int64_t r = begin; r < end; ++r) {
      const int32_t* picks = columns + r / channels * m;
      const auto add = [&](auto* sums) {
        std::fill_n(sums, n, 0);
        for (int64_t j = 0; j < m; ++j) {
          if (picks[j] >= 0) sums[picks[j]] += src[r * m + j];
        }
        return sums;
      };
      totals ? std::copy_n(add(totals + part * n), n, out + r * n) : add(out + r * n);
    }
  });
}

}  // namespace vx::cpu::scatter

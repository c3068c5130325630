// Weighted sums of rows on the CPU.
#pragma once

#include <voxelops/scatter/cpu.h>

namespace vx::cpu::scatter {

constexpr int kTerms = 64;

template <class T>
struct Term {
  const T* row;
  T weight;
};

// Sums the terms' channels from `base` on, as many at a time as stay in registers.
template <int Width, class T>
VX_FN void add_terms(const Term<T>* terms, int count, int64_t base, int64_t channels, T* sums) {
  for (; base + Width <= channels; base += Width) {
    T held[Width] = {};
    for (int t = 0; t < count; ++t) {
#pragma omp simd
      for (int c = 0; c < Width; ++c) held[c] += terms[t].weight * terms[t].row[base + c];
    }
    for (int c = 0; c < Width; ++c) sums[base + c] = held[c];
  }
  if constexpr (Width > 1) add_terms<Width / 4>(terms, count, base, channels, sums);
}

// The sum of `term(at)` over [begin, end), in runs of fixed length whose sums are added in float64.
// A null row is left out.
template <class T, class F>
VX_FN void sum_terms(int64_t begin, int64_t end, const F& term, int64_t channels, T* sums) {
  if (begin == end) return void(std::fill_n(sums, channels, T(0)));
  for (int64_t base = 0; base < channels; base += kChunk) {
    const int64_t width = lesser(kChunk, channels - base);
    double totals[kChunk];
    for (int64_t first = begin; first < end; first += kTerms) {
      Term<T> terms[kTerms];
      int count = 0;
      for (int64_t at = first; at < lesser(first + kTerms, end); ++at) {
        terms[count] = term(at);
        if (terms[count].row) prefetch_row(terms[count++].row += base, width);
      }
      add_terms<16>(terms, count, 0, width, sums + base);
      for (int64_t c = 0; end - begin > kTerms && c < width; ++c) {
        sums[base + c] = T(totals[c] = (first > begin ? totals[c] : 0) + sums[base + c]);
      }
    }
  }
}

template <class T>
void blend_rows(Context& ctx, const T* src, const int32_t* rows, const T* weights, int64_t k,
                Out<T> out) {
  const int64_t channels = out.dim(1);
  const auto term = [=](int64_t at) {
    return Term<T>{rows[at] < 0 ? nullptr : src + rows[at] * channels, weights ? weights[at] : 1};
  };
  for_each(
      ctx, out.dim(0),
      [=](int64_t i) { sum_terms(i * k, (i + 1) * k, term, channels, out + i * channels); },
      grain_for(k * channels));
}

// `out` is [batches, channels, size]. A cache line's worth of cells is summed, then transposed.
template <class T>
void spread_rows(Context& ctx, const T* src, Groups groups, const T* weights, int64_t k,
                 Out<T> out) {
  constexpr int64_t kTile = 16, kTask = 64 * kTile;
  const int64_t channels = out.dim(1), size = out.dim(2);
  const auto term = [=](int64_t at) {
    const uint32_t item = groups.order[at];
    return Term<T>{src + item / uint32_t(k) * channels, weights ? weights[item] : 1};
  };
  T* tiles = ctx.scratch<T>(ctx.threads * kTile * channels);
  parallel_tasks(ctx, ceil_div(groups.count, kTask), [&](int64_t task, int worker) {
    simd([=](auto) {
      const int64_t stop = lesser((task + 1) * kTask, groups.count);
      for (int64_t first = task * kTask, count; first < stop; first += count) {
        count = lesser(lesser(kTile, stop - first), size - first % size);
        T* to = out + first / size * channels * size + first % size;
        T* tile = size == 1 ? to : tiles + worker * kTile * channels;
        for (int64_t j = 0; j < count; ++j) {
          const int32_t* starts = groups.starts + first + j;
          sum_terms(starts[0], starts[1], term, channels, tile + j * channels);
        }
        for (int64_t c = 0; size > 1 && c < channels; ++c) {
          for (int64_t j = 0; j < count; ++j) to[c * size + j] = tile[j * channels + c];
        }
      }
    });
  });
}

// Sixteen partial sums whatever the instruction set, so that all give the same bits.
template <class T>
void dot_rows(Context& ctx, In<T> src, const int32_t* rows, const T* other, Out<T> out) {
  constexpr int kLanes = 16;
  const int64_t channels = src.dim(1), k = out.dim(1);
  for_each(
      ctx, out.dim(0),
      [=](int64_t i) {
        for (int64_t at = i * k; at < (i + 1) * k; ++at) {
          const int32_t ahead = rows[lesser(at + 6, out.numel() - 1)];
          if (ahead >= 0) prefetch_row(src + ahead * channels, channels);
          out[at] = 0;
          if (rows[at] < 0) continue;
          const T *a = other + i * channels, *b = src + rows[at] * channels;
          T sums[kLanes] = {}, rest = 0;
          int64_t c = 0;
          for (; c + kLanes <= channels; c += kLanes) {
#pragma omp simd
            for (int j = 0; j < kLanes; ++j) sums[j] += a[c + j] * b[c + j];
          }
          for (; c < channels; ++c) rest += a[c] * b[c];
          for (int j = 0; j < 8; ++j) sums[j] += sums[j + 8];
          for (int j = 0; j < 4; ++j) sums[j] += sums[j + 4];
          out[at] = (sums[0] + sums[2]) + (sums[1] + sums[3]) + rest;
        }
      },
      grain_for(k * channels));
}

}  // namespace vx::cpu::scatter

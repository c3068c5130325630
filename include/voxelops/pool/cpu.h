// Ops that treat each channel alone, on the CPU: list a row's live offsets, then run vectors along
// the channels.
//
// For each output element, with `source` the rows that the table names, `fold_neighbors` runs
// `step(total, input element, output element, offset, channel)` over the live offsets in order,
// then `finish(total, output element, live offsets, channel)`. Elements are flat indices.
#pragma once

#include <voxelops/cpu/runtime.h>

namespace vx::cpu::pool {

// Writes the offsets of one table row that hold an input, and returns their number.
VX_FN int32_t live_offsets(const int32_t* row, int64_t volume, int64_t inputs, int32_t* live) {
  int32_t count = 0;
  for (int32_t k = 0; k < volume; ++k) {
    live[count] = k;
    count += uint32_t(row[k]) < uint32_t(inputs);
  }
  return count;
}

template <class T, class A, class Step, class Finish>
void fold_neighbors(const Context& ctx, In<int32_t> table, In<T> source, A start, Step step,
                    Finish finish) {
  const int64_t inputs = source.dim(0), channels = source.dim(1);
  constexpr int64_t kBlock = 32, kAhead = 8;
  const int64_t volume = table.dim(1), fetched = lesser<int64_t>(channels, 128);
  const Split split(ctx, table.dim(0), 1 + 8 * kGrain / (channels + volume + 1));
  parallel_ranges(ctx, split, [&](int64_t, int64_t begin, int64_t end) {
    // A ring of lists, made a few rows early so that their inputs can be prefetched.
    std::vector<int32_t> storage(kAhead * volume);
    simd([=, lists = storage.data()](auto) {
      int32_t counts[kAhead];
      for (int64_t m = begin - kAhead; m < end; ++m) {
        const int64_t place = m & (kAhead - 1);
        int32_t* live = lists + place * volume;
        for (int64_t base = 0; m >= begin && base < channels; base += kBlock) {
          const int64_t to = m * channels + base;
          const int32_t count = counts[place];
          // Whole blocks have a constant width, which keeps the totals in registers.
          with_constant<kBlock>(lesser(kBlock, channels - base), [&](auto constant) {
            const int64_t width = constant;
            alignas(64) A totals[kBlock];
            std::fill_n(totals, kBlock, start);
            for (int32_t j = 0; j < count; ++j) {
              const int32_t k = live[j];
              const int64_t from = table[m * volume + k] * channels + base;
              _Pragma("omp simd") for (int64_t c = 0; c < width; ++c) {
                totals[c] = step(totals[c], from + c, to + c, k, base + c);
              }
            }
            _Pragma("omp simd") for (int64_t c = 0; c < width; ++c)
                finish(totals[c], to + c, count, base + c);
          });
        }
        if (m + kAhead >= end) continue;
        const int32_t* later = table + (m + kAhead) * volume;
        counts[place] = live_offsets(later, volume, inputs, live);
        for (int32_t j = 0; j < counts[place]; ++j) {
          const T* row = source + later[live[j]] * channels;
          for (int64_t c = 0; c < fetched; c += 64 / sizeof(T)) __builtin_prefetch(row + c);
        }
      }
    });
  });
}

}  // namespace vx::cpu::pool

// An order of a map's rows in which neighbours are close, found from its table alone.
#pragma once

#include <voxelops/cpu/runtime.h>

namespace vx::cpu::conv {

// Whether rows of `row_bytes` outgrow the caches and come in no spatial order, as after a shuffle
// or a hash. A tile then fetches each input once for every pair.
inline bool is_scattered(In<int32_t> table, int64_t inputs, int64_t row_bytes) {
  constexpr int64_t kLeastRowBytes = 256, kLeastBytes = 8 << 20, kSamples = 256;
  const int64_t rows = table.dim(0), volume = table.dim(1);
  if (rows != inputs || row_bytes < kLeastRowBytes || rows < kLeastBytes / row_bytes) return false;
  int64_t near = 0, far = 0;
  for (int64_t sample = 0; sample < kSamples; ++sample) {
    const int64_t row = rows * sample / kSamples;
    for (int64_t k = 0; k < volume; ++k) {
      const int64_t input = table[row * volume + k];
      if (within(input, rows) && input != row) ++(std::abs(input - row) < rows / 8 ? near : far);
    }
  }
  return far > near + 2 * kSamples;
}

// Grows patches of `size` rows breadth first, each from the rim of the earlier ones.
// The result is a permutation, whatever the table holds.
inline void order_by_patches(Context& ctx, In<int32_t> table, int64_t size, int32_t* order) {
  const int64_t rows = table.dim(0), volume = table.dim(1);
  // A row is closed once all its neighbours are taken. The last entry stands for no row.
  constexpr uint8_t kFree = 0, kTaken = 1, kClosed = 3;
  uint8_t* state = ctx.scratch<uint8_t>(rows + 1);
  std::fill_n(state, rows, kFree);
  state[rows] = kTaken;
  simd([=](auto) {
    int64_t count = 0, rim = 0, fresh = 0;
    const auto prefetch = [=](int64_t row) {
      for (int64_t k = 0; k < volume; k += 16) __builtin_prefetch(table + row * volume + k);
      __builtin_prefetch(table + (row + 1) * volume - 1);
    };
    const auto take = [&](int64_t row) {
      state[row] = kTaken;
      order[count++] = int32_t(row);
      prefetch(row);
    };
    const auto take_neighbours = [&](int64_t row, int64_t limit) {
      for (int64_t base = 0; base < volume; base += 32) {
        const auto other = [entries = table + row * volume + base, none = uint32_t(rows)](int k) {
          return lesser(uint32_t(entries[k]), none);
        };
        // Few neighbours are free, and a mask finds them without a branch for each.
        uint32_t taken = ~0u;
#pragma GCC unroll 9
        for (int k = int(lesser<int64_t>(32, volume - base)) - 1; k >= 0; --k) {
          taken = 2 * taken + (state[other(k)] & kTaken);
        }
        for (uint32_t left = ~taken; left; left &= left - 1) {
          if (count == limit) return;
          const int64_t found = other(__builtin_ctz(left));
          if (state[found] == kFree) take(found);
        }
      }
      state[row] = kClosed;
    };
    while (count < rows) {
      const int64_t first = count, end = (first / size + 1) * size;
      for (; count == first && rim < first; rim += count == first) {
        const int32_t later = order[lesser(rim + 16, first - 1)];
        if (state[later] != kClosed) prefetch(later);
        if (state[order[rim]] != kClosed) take_neighbours(order[rim], first + 1);
      }
      for (; count == first; ++fresh) {
        if (state[fresh] == kFree) take(fresh);
      }
      for (int64_t at = first; at < count && count < end; ++at) take_neighbours(order[at], end);
    }
  });
}

}  // namespace vx::cpu::conv

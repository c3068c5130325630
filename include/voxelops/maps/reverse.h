// The table from input rows to output rows, which pooling needs too.
#pragma once

#include <voxelops/core/device.h>

#ifndef VX_CUDA
#include <voxelops/cpu/bits.h>
#endif

namespace vx::VX_DEVICE::maps {

// Kernel offsets are numbered in 16 bits.
constexpr int64_t kMaxVolume = 1 << 15;

// In a valid table no two entries have the same input and offset, so none collide.
#ifdef VX_CUDA
void reverse_links(Context& ctx, In<int32_t> table, int64_t n, int32_t* reverse);
#else
inline void reverse_links(Context& ctx, In<int32_t> table, int64_t n, int32_t* reverse) {
  const int64_t volume = table.dim(1);
  fill_bytes(ctx, reverse, 0xff, n * volume * sizeof(int32_t));
  if (table.numel() == 0) return;
  // A block is whole rows, or a piece of a long one. Either way, a product divides exactly.
  constexpr int64_t kBlock = 2048;
  const int64_t step = greater<int64_t>(kBlock / volume, 1);
  const uint64_t inverse = step > 1 ? ceil_div(int64_t(1) << 32, volume) : 0;
  parallel_ranges(ctx, Split(ctx, table.dim(0), 4096), [&](int64_t, int64_t begin, int64_t end) {
    simd([=, bound = uint32_t(n)](auto isa) {
      int32_t live[kBlock + kListSlack];
      for (int64_t m = begin; m < end; m += step) {
        const int64_t size = lesser(step, end - m) * volume;
        for (int64_t k = 0; k < size; k += kBlock) {
          const int32_t* entries = table + m * volume + k;
          const auto is_live = [=](int64_t j) { return uint32_t(entries[j]) < bound; };
          const int32_t* stop = list_where(isa, 0, lesser(kBlock, size - k), is_live, live);
          for (const int32_t* j = live; j < stop; ++j) {
            const int64_t row = *j * inverse >> 32;
            reverse[(entries[*j] - row) * volume + k + *j] = int32_t(m + row);
          }
        }
      }
    });
  });
}
#endif

}  // namespace vx::VX_DEVICE::maps

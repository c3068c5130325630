// The table from input rows to output rows, which pooling needs too.
#pragma once

#include <voxelops/core/device.h>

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
  for_each(
      ctx, table.dim(0),
      [=](int64_t m) {
        const int32_t* row = table + m * volume;
        for_owned(
            volume, [=](int64_t k) { return within(row[k], n); },
            [=](int64_t k) { reverse[row[k] * volume + k] = int32_t(m); });
      },
      2048);
}
#endif

}  // namespace vx::VX_DEVICE::maps

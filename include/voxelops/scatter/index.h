// A caller's index as kernels take it.
#pragma once

#include <voxelops/core/device.h>

namespace vx::VX_DEVICE::scatter {

// int32, with -1 for all that is outside [0, size). With `check`, a value outside [least, size)
// raises.
template <class I>
In<int32_t> narrow_index(Context& ctx, In<I> index, int64_t least, int64_t size, bool check) {
  const int64_t n = index.numel();
  int32_t* rows = ctx.scratch<int32_t>(n + 1);
  int32_t* first = check ? rows + n : nullptr;
  if (check) for_each(ctx, 1, VX_LAMBDA(int64_t) { *first = INT32_MAX; });
  for_each(
      ctx, n, VX_LAMBDA(int64_t i) {
        const int64_t row = index[i];
        rows[i] = within(row, size) ? int32_t(row) : -1;
        if (first && (row < least || row >= size)) atomic_min(first, int32_t(i));
      });
  if (const int64_t stray = check ? read(ctx, first, 1)[0] : n; stray < n) {
    fail(Fault::index, "index must be at least ", least, " and below ", size, ", got ",
         read(ctx, index + stray, 1)[0], " at position ", stray);
  }
  return {rows, {n, 1, 1, 1, 1}};
}

}  // namespace vx::VX_DEVICE::scatter

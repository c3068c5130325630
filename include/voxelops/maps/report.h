// What a map found wrong with its sites. `voxelops/sparse/status.py` reads this too.
#pragma once

#include <voxelops/core/device.h>

namespace vx::VX_DEVICE::maps {

// Three int32 that start at -1 and only rise, so reports merge by their maximum. The first row that
// is stray or repeated is kept as INT32_MAX minus its number. `kNeeded` is set on overflow.
enum Finding { kStray, kRepeated, kNeeded, kFindings };

VX_FN int32_t mark_of(int64_t row) { return int32_t(INT32_MAX - row); }
inline int64_t row_of(int64_t mark) { return INT32_MAX - mark; }

template <int D>
VX_FN bool is_padding(const int32_t* row) {
  int32_t all = -1;
  VX_UNROLL
  for (int axis = 0; axis <= D; ++axis) all &= row[axis];
  return all == -1;
}

// Padding is the one way to be out of range, and no live row follows it.
template <int D>
VX_FN bool is_stray(const int32_t* coords, int64_t i, bool inside, bool padded) {
  const int32_t* row = coords + i * (D + 1);
  if (!padded) return !inside;
  return inside ? i > 0 && is_padding<D>(row - (D + 1)) : !is_padding<D>(row);
}

}  // namespace vx::VX_DEVICE::maps

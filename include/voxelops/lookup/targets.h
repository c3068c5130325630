// What both devices ask of a target site.
#pragma once

#include <voxelops/core/base.h>

namespace vx {

template <int D>
VX_FN bool has_negative(const int32_t* row) {
  int32_t any = 0;
  VX_UNROLL
  for (int axis = 0; axis <= D; ++axis) any |= row[axis];
  return any < 0;
}

}  // namespace vx

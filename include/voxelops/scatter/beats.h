// The order in which maxima compete.
#pragma once

#include <voxelops/core/base.h>

namespace vx {

// Whether a later value replaces the greatest so far. The first NaN beats everything.
template <class A>
VX_FN bool beats(A later, A best) {
  return (best == best) & !(later <= best);
}

// The greatest value so far and the row that it came from, or -1 for none yet.
template <class A>
struct Best {
  A value;
  int32_t row;

  VX_FN void meet(const Best& later) {
    const bool replaced = (row < 0) | beats(later.value, value);
    value = replaced ? later.value : value;
    row = replaced ? later.row : row;
  }
};

}  // namespace vx

// The order in which maxima compete.
#pragma once

#include <voxelops/core/base.h>

namespace vx {

// Whether a later value replaces the greatest so far. The first NaN beats everything.
template <class A>
VX_FN bool beats(A later, A best) {
  return (best == best) & !(later <= best);
}

}  // namespace vx

// A caller's index as kernels take it.
#pragma once

#include <voxelops/core/device.h>

namespace vx::VX_DEVICE::scatter {

// int32, with -1 for all that is outside [0, size). With `check`, a value outside [least, size)
// raises. It is defined in `ops.h`, so that one unit holds its kernel.
template <class I>
In<int32_t> narrow_index(Context& ctx, In<I> index, int64_t least, int64_t size, bool check);

// As many offsets as a CUDA kernel's arguments have room for.
struct OffsetRun {
  static constexpr int kSize = 960;
  int32_t values[kSize];
};

}  // namespace vx::VX_DEVICE::scatter

// The second half of a sum that was split into fixed chunks.
#pragma once

#include <voxelops/core/device.h>

namespace vx::VX_DEVICE {

// Adds `chunks` arrays of `size`, in order.
template <class T>
void sum_partials(Context& ctx, const Wide<T>* partial, int64_t chunks, int64_t size, T* out) {
  for_each(
      ctx, size, VX_LAMBDA(int64_t i) {
        Wide<T> total = 0;
        for (int64_t chunk = 0; chunk < chunks; ++chunk) total += partial[chunk * size + i];
        out[i] = T(total);
      });
}

}  // namespace vx::VX_DEVICE

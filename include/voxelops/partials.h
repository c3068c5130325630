// The second half of a sum that was split into fixed chunks. Include it after a runtime.
#pragma once

#include <voxelops/half.h>

namespace vx {

// Adds `chunks` arrays of out's size, in order.
template <class T>
void sum_partials(Context& ctx, const Wide<T>* partial, int64_t chunks, Out<T> out) {
  const int64_t size = out.numel();
  for_each(
      ctx, size, VX_LAMBDA(int64_t i) {
        Wide<T> total = 0;
        for (int64_t chunk = 0; chunk < chunks; ++chunk) total += partial[chunk * size + i];
        out[i] = T(total);
      });
}

}  // namespace vx

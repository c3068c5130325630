// A convolution kernel as an output site sees it.
#pragma once

#include <voxelops/lookup/targets.h>
#include <voxelops/maps/cuda_parts.h>

namespace vx::cuda::lookup {

struct WindowAxis {
  Divider<uint32_t> kernel;
  Divider<uint64_t> stride;
  int64_t padding;
  int32_t dilation;
  bool transposed;

  // Takes this axis's tap out of `offset`. Returns whether it lands on a whole input coordinate.
  __device__ bool source(int32_t site, uint32_t& offset, int32_t& coordinate) const {
    const int64_t reach = int64_t(kernel.take(offset)) * dilation - padding;
    uint64_t at = transposed ? site - reach : site * int64_t(stride.value) + reach;
    if (int64_t(at) < 0 || (transposed && stride.take(at) != 0)) return false;
    coordinate = int32_t(at);
    return at <= INT32_MAX;
  }
};

template <int D>
struct Window {
  Divider<uint64_t> volume;
  WindowAxis axes[D];
  bool transposed;

  explicit Window(const MapJob& job) : volume(product(job.kernel)), transposed(job.transposed) {
    for (int a = 0; a < D; ++a) {
      axes[a] = {job.kernel[a], job.stride[a], job.padding[a], int32_t(job.dilation[a]),
                 transposed};
    }
  }
};

}  // namespace vx::cuda::lookup

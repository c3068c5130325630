// What the kernels of batch normalisation share on both devices.
#pragma once

#include <voxelops/conv/epilogue.h>
#include <voxelops/core/device.h>

#ifdef VX_CUDA
#include <voxelops/cuda/divider.h>
#include <voxelops/cuda/pack.h>
#endif

namespace vx::VX_DEVICE::conv {

// The rows whose sums are added in their own precision. Bands are added in double.
constexpr int64_t kBandRows = 32;

// The four rows of an op's `statistics`: normalised = (sum - mean) * scale + shift.
template <class W>
struct Statistics {
  W *mean, *inverse_deviation, *scale, *shift;

  explicit Statistics(View<char> rows) : mean(reinterpret_cast<W*>(rows.data)) {
    const int64_t channels = rows.dim(1);
    inverse_deviation = mean + channels, scale = mean + 2 * channels, shift = mean + 3 * channels;
  }
};

struct Totals {
  double first, second;

  VX_FN void operator+=(Totals more) { first += more.first, second += more.second; }
};

// NaN passes through the activation, and so does its gradient, as in torch.
template <class W>
VX_FN bool is_passed(W value) {
  return !(value <= 0);
}

// Leaky ReLU or its derivative. A slope of zero gives zero even for an infinite value.
template <class W>
VX_FN W leaked(W value, bool passed, W slope) {
  // A mask, since compilers do not vectorise a choice between conditions.
  using Bits = std::conditional_t<sizeof(W) == 8, int64_t, int32_t>;
  const W below = bit_cast<W>(bit_cast<Bits>(value * slope) & -Bits(slope != 0));
  return passed ? value : below;
}

// Calls `body(r, row)` for the rows from 8 * `eighth` on, of which there are `rows` in all.
template <class F>
VX_FN void for_eight_rows(int64_t eighth, int64_t rows, const F& body) {
#ifdef VX_CUDA
  if (8 * eighth + 8 <= rows) {  // so that all loads are in flight at once
    VX_UNROLL
    for (int r = 0; r < 8; ++r) body(r, 8 * eighth + r);
    return;
  }
#endif
  const int count = int(lesser<int64_t>(8, rows - 8 * eighth));
  for (int r = 0; r < count; ++r) body(r, 8 * eighth + r);
}

#ifndef VX_CUDA
constexpr int kLongestRun = 256;

template <class F>
VX_FN void for_lanes(int64_t lanes, const F& body) {
  _Pragma("omp simd") for (int64_t j = 0; j < lanes; ++j) body(j);
}

// Runs `body(strip, first channel, channels)` for every run of a strip's channels.
template <class F>
void for_runs(const Context& ctx, int64_t strips, int64_t channels, const F& body) {
  const Split split(ctx, strips, 1 + kGrain / (channels + 1));
  parallel_ranges(ctx, split, [&](int64_t, int64_t begin, int64_t end) {
    simd([=](auto) {
      for (int64_t strip = begin; strip < end; ++strip) {
        for (int64_t first = 0; first < channels; first += kLongestRun) {
          with_constant<16>(lesser<int64_t>(kLongestRun, channels - first),
                            [&](auto lanes) { body(strip, first, int(lanes)); });
        }
      }
    });
  });
}

// The CPU has one variant of each kernel.
template <template <class, int> class Kernel, class T, class... Arrays>
auto widest(int64_t, const Arrays&...) {
  return &Kernel<T, 1>::launch;
}
#endif

}  // namespace vx::VX_DEVICE::conv

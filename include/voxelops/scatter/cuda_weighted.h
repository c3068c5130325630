// Weighted sums of rows on CUDA. Adjacent threads read adjacent channels.
#pragma once

#include <voxelops/cuda/groups.h>

namespace vx::cuda::scatter {

template <class T>
void blend_rows(Context& ctx, const T* src, const int32_t* rows, const T* weights, int64_t k,
                Out<T> out) {
  const int64_t channels = out.dim(1);
  for_each(
      ctx, out.numel(), VX_LAMBDA(int64_t i) {
        const int64_t first = i / channels * k, c = i % channels;
        T sum = 0;
        for (int64_t at = first; at < first + k; ++at) {
          if (rows[at] >= 0) sum += (weights ? weights[at] : T(1)) * src[rows[at] * channels + c];
        }
        out[i] = sum;
      });
}

// `out` is [batches, channels, size]. Most cells of a grid are empty, and are not written again.
template <class T>
void spread_rows(Context& ctx, const T* src, Groups groups, const T* weights, int64_t k,
                 Out<T> out) {
  const int64_t channels = out.dim(1), size = out.dim(2);
  fill_bytes(ctx, out, 0, out.numel() * sizeof(T));
  reduce_groups(
      ctx, groups, channels, T(0),
      VX_LAMBDA(int64_t item, int64_t c)->T {
        return (weights ? weights[item] : T(1)) * src[uint32_t(item) / uint32_t(k) * channels + c];
      },
      Plus(),
      VX_LAMBDA(int64_t cell, int64_t c, T sum) {
        if (sum != 0) out[(cell / size * channels + c) * size + cell % size] = sum;
      });
}

// Eight lanes share a product, so that each load fills a sector of memory.
template <class T>
void dot_rows(Context& ctx, In<T> src, const int32_t* rows, const T* other, Out<T> out) {
  constexpr int kThreads = 128, kLanes = 8;
  const int64_t channels = src.dim(1), k = out.dim(1), n = out.numel();
  launch<kThreads>(
      ctx, ceil_div(n, kThreads / kLanes), VX_LAMBDA() {
        const int64_t at = (int64_t(blockIdx.x) * kThreads + threadIdx.x) / kLanes;
        const int64_t row = at < n ? rows[at] : -1, own = at / k;
        T sum = 0;
        for (int64_t c = threadIdx.x % kLanes; row >= 0 && c < channels; c += kLanes) {
          sum += other[own * channels + c] * src[row * channels + c];
        }
        for (int flip = kLanes / 2; flip > 0; flip /= 2)
          sum += __shfl_xor_sync(kAllLanes, sum, flip);
        if (at < n && threadIdx.x % kLanes == 0) out[at] = sum;
      });
}

}  // namespace vx::cuda::scatter

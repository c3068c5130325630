// Weighted sums of rows on CUDA. `codegen/scatter/weighted.py` has the kernels.
#pragma once

#include <vx/scatter/weighted_kernels.h>

namespace vx::cuda::scatter {

template <class T>
void blend_rows(Context& ctx, const T* src, const int32_t* rows, const T* weights, int64_t k,
                Out<T> out) {
  const auto launch = widest<BlendRows, T>(out.dim(1), src, out.data);
  launch(ctx, out.dim(0), out.dim(1), src, rows, weights, uint32_t(k), out);
}

// `out` is [batches, channels, size].
template <class T>
void spread_rows(Context& ctx, const T* src, Groups groups, const T* weights, int64_t k,
                 Out<T> out) {
  fill_bytes(ctx, out, 0, out.numel() * sizeof(T));
  const auto launch = widest<SpreadRows, T>(out.dim(1), src);
  launch(ctx, groups, out.dim(1), src, weights, k, out.dim(2), out);
}

template <class T>
void dot_rows(Context& ctx, In<T> src, const int32_t* rows, const T* other, Out<T> out) {
  constexpr int kLanes = 8;
  using Dot = DotRows<T, kLanes>;
  const int64_t n = out.numel();
  Dot::launch(ctx, ceil_div(n * kLanes, Dot::kThreads), src, rows, other, int32_t(n), out.dim(1),
              out);
}

}  // namespace vx::cuda::scatter

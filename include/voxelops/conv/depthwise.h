// Convolution in which each channel is its own group.
#pragma once

#include <voxelops/conv/matrices.h>
#include <voxelops/core/device.h>

#ifdef VX_CUDA
#include <voxelops/pool/cuda.h>
#else
#include <voxelops/pool/cpu.h>
#endif

namespace vx::VX_DEVICE::conv {

// `finish` is that of `pool::fold_neighbors`.
template <class T, class Finish>
void fold_depthwise(Context& ctx, In<T> source, const T* given, Matrices matrices,
                    In<int32_t> table, Finish finish) {
  using W = Wide<T>;
  const int64_t channels = matrices.groups;
  const T* features = source;
  T* weight = ctx.scratch<T>(matrices.size());
  for_each(
      ctx, matrices.size(),
      VX_LAMBDA(int64_t i) { weight[i] = given[matrices.at(i / channels, i % channels, 0, 0)]; });
  pool::fold_neighbors(
      ctx, table, source, W(0),
      VX_LAMBDA(W sum, int64_t from, int64_t, int32_t k, int64_t c)->W {
        return sum + W(features[from]) * W(weight[k * channels + c]);
      },
      finish);
}

template <class T>
void convolve_depthwise(Context& ctx, const Convolution<T>& conv) {
  using W = Wide<T>;
  const T* bias = conv.bias;
  T* out = conv.out;
  fold_depthwise(
      ctx, conv.features, conv.weight, conv.matrices, conv.table,
      VX_LAMBDA(W sum, int64_t to, int32_t, int64_t c) {
        out[to] = T(bias ? sum + W(bias[c]) : sum);
      });
}

// The residual and the result are of type T.
template <class T>
void convolve_frozen_depthwise(Context& ctx, const FrozenConvolution<T>& conv) {
  using W = Wide<T>;
  const Epilogue<W> epilogue = conv.epilogue;
  const T* residual = static_cast<const T*>(epilogue.residual);
  T* out = static_cast<T*>(epilogue.out);
  fold_depthwise(
      ctx, conv.features, conv.weight, conv.matrices, conv.table,
      VX_LAMBDA(W sum, int64_t to, int32_t, int64_t c) {
        const W value = epilogue.affine(sum, c);
        out[to] = T(epilogue.activation(residual ? value + W(residual[to]) : value));
      });
}

}  // namespace vx::VX_DEVICE::conv

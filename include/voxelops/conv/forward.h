// Sparse convolution. The gradient of its features is the same op on the reverse table.
#pragma once

#include <voxelops/core/device.h>

#ifdef VX_CUDA
#include <voxelops/conv/cuda_forward.h>
#else
#include <voxelops/conv/cpu_forward.h>
#endif

namespace vx::VX_DEVICE::conv {

template <class T>
void convolve_depthwise(Context& ctx, const Convolution<T>& conv) {
  using W = Wide<T>;
  const Matrices matrices = conv.matrices;
  const int64_t channels = matrices.groups;
  const T *features = conv.features, *given = conv.weight, *bias = conv.bias;
  T *weight = ctx.scratch<T>(matrices.size()), *out = conv.out;
  for_each(
      ctx, matrices.size(),
      VX_LAMBDA(int64_t i) { weight[i] = given[matrices.at(i / channels, i % channels, 0, 0)]; });
  pool::fold_neighbors(
      ctx, conv.table, conv.features, W(0),
      VX_LAMBDA(W sum, int64_t from, int64_t, int32_t k, int64_t c)->W {
        return sum + W(features[from]) * W(weight[k * channels + c]);
      },
      VX_LAMBDA(W sum, int64_t to, int32_t, int64_t c) {
        out[to] = T(bias ? sum + W(bias[c]) : sum);
      });
}

template <class T>
void validate(const SparseConvOp<T>& op) {
  validate_matrices(op, op.weight.numel());
}

template <class T>
void sparse_conv(Context& ctx, const SparseConvOp<T>& op) {
  const Convolution<T> conv{op.features, op.weight, op.bias,    Matrices(op),
                            op.table,    op.tf32,   op.out(ctx)};
  if (op.features.numel() == 0 || op.weight.numel() == 0 || op.m == 0) {
    return for_each(
        ctx, conv.out.numel(), VX_LAMBDA(int64_t i) {
          conv.out[i] = conv.bias ? conv.bias[i % conv.out.dim(1)] : T(0.f);
        });
  }
  (conv.matrices.depthwise() ? convolve_depthwise<T> : convolve<T>)(ctx, conv);
}

}  // namespace vx::VX_DEVICE::conv

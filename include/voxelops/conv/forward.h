// Sparse convolution. The gradient of its features is the same op on the reverse table.
#pragma once

#include <voxelops/conv/depthwise.h>
#include <voxelops/conv/frozen.h>

#ifdef VX_CUDA
#include <voxelops/conv/cuda_forward.h>
#else
#include <voxelops/conv/cpu_forward.h>
#endif

namespace vx::VX_DEVICE::conv {

template <class T>
void validate(const SparseConvOp<T>& op) {
  validate_matrices(op, op.weight.numel());
}

template <class T>
void convolve_any(Context& ctx, const Convolution<T>& conv) {
  if (!conv.features || !conv.weight || !conv.out) {
    return for_each(
        ctx, conv.out.numel(), VX_LAMBDA(int64_t i) {
          conv.out[i] = conv.bias ? conv.bias[i % conv.out.dim(1)] : T(0.f);
        });
  }
  (conv.matrices.depthwise() ? convolve_depthwise<T> : convolve<T>)(ctx, conv);
}

// For `norm.h`, which is another unit.
template void convolve_any(Context&, const Convolution<float>&);
template void convolve_any(Context&, const Convolution<double>&);
template void convolve_any(Context&, const Convolution<Half>&);
template void convolve_any(Context&, const Convolution<BFloat16>&);

template <class T>
void sparse_conv(Context& ctx, const SparseConvOp<T>& op) {
  convolve_any<T>(ctx,
                  {op.features, op.weight, op.bias, Matrices(op), op.table, op.tf32, op.out(ctx)});
}

template <class T, class W>
void validate(const FrozenConvOp<T, W>& op) {
  validate_matrices(op, op.weight.numel());
  if ((op.dtype_W == DType::float64) != (op.dtype_T == DType::float64)) {
    fail(Fault::type, "affine must be float64 with float64 features, and float32 with any other");
  }
}

template <class T>
void convolve_and_finish(Context& ctx, const FrozenConvolution<T>& conv) {
  if (!conv.features || !conv.weight || !conv.table) {
    return finish_zeros(ctx, conv.epilogue, conv.table.dim(0));
  }
  if (conv.matrices.depthwise()) return convolve_frozen_depthwise(ctx, conv);
  convolve_frozen(ctx, conv);
}

template <class T, class W>
void frozen_conv(Context& ctx, const FrozenConvOp<T, W>& op) {
  convolve_and_finish<T>(ctx, {op.features, op.weight, Matrices(op, false), op.table, op.tf32,
                               affine_epilogue<Wide<T>>(ctx, op), true});
}

template <class T, class B, class N>
void validate(const FusedConvOp<T, B, N>& op) {
  validate_matrices(op, op.weight.numel());
}

template <class T, class B, class N>
void fused_conv(Context& ctx, const FusedConvOp<T, B, N>& op) {
  convolve_and_finish<T>(ctx, {op.features, op.weight, Matrices(op, false), op.table, op.tf32,
                               folding_epilogue<Wide<T>>(ctx, op), op.constant});
}

}  // namespace vx::VX_DEVICE::conv

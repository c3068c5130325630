// Convolution in int8. Its sums are exact, so every device and instruction set gives the same bits.
#pragma once

#include <voxelops/conv/frozen.h>

#ifdef VX_CUDA
#include <voxelops/conv/cuda_forward.h>
#else
#include <voxelops/conv/cpu_int8.h>
#endif

namespace vx::VX_DEVICE::conv {

template <class R, class T>
void validate(const Int8ConvOp<R, T>& op) {
  validate_matrices(op, op.weight.numel());
  require(op.k * (op.c / op.groups) <= kMaxInt8Products, "an int8 sum may have at most ",
          kMaxInt8Products, " terms, got ", op.k * (op.c / op.groups));
}

template <class R, class T>
void int8_conv(Context& ctx, const Int8ConvOp<R, T>& op) {
  Epilogue<float> epilogue = epilogue_of<float>(ctx, op);
  epilogue.residual_dtype = op.dtype_R;
  epilogue.residual_step = float(op.residual_step);
  epilogue.out_gain = 1.f / float(op.step);
  if (!op.features || !op.weight || !op.table) return finish_zeros(ctx, epilogue, op.m);
  convolve_frozen(ctx, FrozenConvolution<int8_t>{op.features, op.weight, Matrices(op, false),
                                                 op.table, false, epilogue});
}

template <class T>
void round_to_int8(Context& ctx, const RoundToInt8Op<T>& op) {
  const T* values = op.values;
  const float gain = 1.f / float(op.step);
  int8_t* out = op.out(ctx);
  for_each(
      ctx, op.values.numel(),
      VX_LAMBDA(int64_t i) { out[i] = encoded<int8_t>(Wide<T>(values[i]), gain); });
}

}  // namespace vx::VX_DEVICE::conv

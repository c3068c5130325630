// Convolution in int8. Its sums are exact, so every device and instruction set gives the same bits.
#pragma once

#include <voxelops/conv/frozen.h>

#include <cstring>

#ifndef VX_CUDA
#include <voxelops/conv/cpu_int8.h>
#endif

namespace vx::VX_DEVICE::conv {

#ifdef VX_CUDA
// In `cuda_forward.h`.
template <class T>
void convolve_frozen(Context& ctx, const FrozenConvolution<T>& conv);
#endif

template <class Op>
void validate_int8(const Op& op) {
  validate_matrices(op, op.weight.numel());
  require(op.k * (op.c / op.groups) <= kMaxInt8Products, "an int8 sum may have at most ",
          kMaxInt8Products, " terms, got ", op.k * (op.c / op.groups));
}

// Integer sums cannot carry NaN, so the outputs that one reaches get it afterwards.
inline void spread_nan(Context& ctx, In<int8_t> features, In<int32_t> table, int64_t groups,
                       const Epilogue<float>& epilogue) {
#ifndef VX_CUDA
  if (!std::memchr(features.data, kInt8NaN, features.numel())) return;
#endif
  const int64_t inputs = features.dim(0), depth = features.dim(1) / groups;
  const int64_t offsets = table.dim(1), width = epilogue.channels / groups;
  bool* has_nan = ctx.scratch<bool>(inputs * groups);
  for_each(
      ctx, inputs * groups, VX_LAMBDA(int64_t i) {
        bool found = false;
        for (int64_t c = 0; c < depth; ++c) found |= features[i * depth + c] == kInt8NaN;
        has_nan[i] = found;
      });
  void* out = epilogue.out;
  const DType dtype = epilogue.out_dtype;
  for_each(
      ctx, table.dim(0) * groups, VX_LAMBDA(int64_t i) {
        const int64_t row = i / groups, group = i % groups;
        bool reached = false;
        for (int64_t k = 0; k < offsets; ++k) {
          const int32_t input = table[row * offsets + k];
          if (input >= 0 && input < inputs) reached |= has_nan[input * groups + group];
        }
        if (!reached) return;
        with_element(dtype, [&](auto element) {
          using T = decltype(element);
          for (int64_t c = 0; c < width; ++c)
            static_cast<T*>(out)[i * width + c] = encoded<T>(NAN, 1);
        });
      });
}

template <class Op>
void convolve_int8(Context& ctx, const Op& op, In<int8_t> features, Epilogue<float> epilogue,
                   bool constant) {
  epilogue.residual_dtype = op.dtype_R;
  if (!features || !op.weight || !op.table) return finish_zeros(ctx, epilogue, op.m);
  convolve_frozen(ctx, FrozenConvolution<int8_t>{features, op.weight, Matrices(op, false), op.table,
                                                 false, epilogue, constant});
  spread_nan(ctx, features, op.table, op.groups, epilogue);
}

template <class T>
void round_values(Context& ctx, const T* values, int64_t count, Int8Step step, int8_t* out) {
#ifndef VX_CUDA
  step = {step()};  // a store of bytes could alias it, which would keep the loop scalar
#endif
  for_each(
      ctx, count,
      VX_LAMBDA(int64_t i) { out[i] = encoded<int8_t>(Wide<T>(values[i]), 1.f / step()); });
}

template <class R, class T>
void validate(const Int8ConvOp<R, T>& op) {
  validate_int8(op);
}

template <class R, class T>
void int8_conv(Context& ctx, const Int8ConvOp<R, T>& op) {
  Epilogue<float> epilogue = affine_epilogue<float>(ctx, op);
  epilogue.residual_step.given = float(op.residual_step);
  epilogue.out_step.given = float(op.step);
  convolve_int8(ctx, op, op.features, epilogue, true);
}

template <class T>
void round_to_int8(Context& ctx, const RoundToInt8Op<T>& op) {
  round_values<T>(ctx, op.values, op.values.numel(), {float(op.step)}, op.out(ctx));
}

template <class F, class B, class N, class R, class T>
void validate(const FusedInt8ConvOp<F, B, N, R, T>& op) {
  validate_int8(op);
}

template <class F, class B, class N, class R, class T>
void fused_int8_conv(Context& ctx, const FusedInt8ConvOp<F, B, N, R, T>& op) {
  Epilogue<float> epilogue = folding_epilogue<float>(ctx, op, op.weight_steps, op.input_step);
  epilogue.residual_step.stored = op.residual_step;
  epilogue.out_step.stored = op.out_step;
  In<int8_t> features = bit_cast<In<int8_t>>(op.features);
  if constexpr (!std::is_same_v<F, int8_t>) {
    if (features) {
      int8_t* rounded = ctx.scratch<int8_t>(features.numel());
      round_values<F>(ctx, op.features, features.numel(), {1, op.input_step}, rounded);
      features.data = rounded;
    }
  }
  convolve_int8(ctx, op, features, epilogue, op.constant);
}

}  // namespace vx::VX_DEVICE::conv

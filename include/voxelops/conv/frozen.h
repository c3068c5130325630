// What the ops with an epilogue share, float and int8.
#pragma once

#include <voxelops/conv/matrices.h>
#include <voxelops/core/device.h>

namespace vx::VX_DEVICE::conv {

// For problems in which every sum is empty.
template <class W>
void finish_zeros(Context& ctx, const Epilogue<W>& epilogue, int64_t rows) {
  for_each(
      ctx, rows * epilogue.channels,
      VX_LAMBDA(int64_t i) { epilogue(W(0), i / epilogue.channels, i % epilogue.channels); });
}

// With a residual and a result of type T, and as yet no scale or bias.
template <class W, class Op>
Epilogue<W> epilogue_of(Context& ctx, const Op& op) {
  const Activation<W> activation{W(op.activation[0]), W(op.activation[1]), W(op.activation[2])};
  return {op.channels,      nullptr,    nullptr,          activation,
          op.residual.data, op.dtype_T, op.out(ctx).data, op.dtype_T};
}

// For an op whose caller has folded.
template <class W, class Op>
Epilogue<W> affine_epilogue(Context& ctx, const Op& op) {
  Epilogue<W> epilogue = epilogue_of<W>(ctx, op);
  epilogue.scale = reinterpret_cast<const W*>(op.affine.data);
  epilogue.bias = epilogue.scale + op.channels;
  return epilogue;
}

// For an op that takes the layers' own tensors. CUDA folds in the kernel, which saves a launch.
template <class W, class Op>
Epilogue<W> folding_epilogue(Context& ctx, const Op& op, const float* weight_steps = nullptr,
                             const float* input_step = nullptr) {
  require(!op.mean == !op.variance && (op.mean || !(op.norm_weight || op.norm_bias)),
          "a normalisation needs both mean and variance");
  Epilogue<W> epilogue = epilogue_of<W>(ctx, op);
  epilogue.fold = {op.bias.data,        op.dtype_B,        op.mean.data, op.variance.data,
                   op.norm_weight.data, op.norm_bias.data, op.dtype_N,   W(op.eps),
                   weight_steps,        input_step};
#ifndef VX_CUDA
  W *scale = ctx.scratch<W>(2 * op.channels), *bias = scale + op.channels;
  for (int64_t c = 0; c < op.channels; ++c) {
    const Affine<W> folded = epilogue.fold(c);
    scale[c] = folded.scale, bias[c] = folded.bias;
  }
  epilogue.scale = scale, epilogue.bias = bias;
#endif
  return epilogue;
}

}  // namespace vx::VX_DEVICE::conv

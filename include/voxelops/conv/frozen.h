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

// With a residual and a result of type T.
template <class W, class Op>
Epilogue<W> epilogue_of(Context& ctx, const Op& op) {
  const W* scale = reinterpret_cast<const W*>(op.affine.data);
  const Activation<W> activation{W(op.activation[0]), W(op.activation[1]), W(op.activation[2])};
  return {op.channels, scale, scale + op.channels, activation, op.residual.data,
          op.dtype_T,  1.f,   op.out(ctx).data,    op.dtype_T, 1.f};
}

}  // namespace vx::VX_DEVICE::conv

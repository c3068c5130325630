// Coordinates as places on a space-filling curve.
#pragma once

#include <voxelops/core/device.h>
#include <vx/sort/curve_kernels.h>
#include <vx/sort/declared.h>

namespace vx::VX_DEVICE::sort {

template <class I, int K>
void validate(const SerializeOp<I, K>& op) {
  require_range("bits", op.bits, 1, lesser(31, kKeyBits / (K - 1)));
}

template <class I, int K>
void serialize(Context& ctx, const SerializeOp<I, K>& op) {
  constexpr int D = K - 1;
  const int bits = int(op.bits);
  const int64_t side = int64_t(1) << bits, batches = int64_t(1) << (kKeyBits - D * bits);
  int32_t* mark = op.check ? ctx.scratch<int32_t>(1) : nullptr;
  if (mark) fill_bytes(ctx, mark, 0, sizeof(int32_t));
  EncodeCells<I, D>::launch(ctx, ceil_div(op.n, kTogether), op.coords, op.n, bits,
                            op.order == Curve::hilbert, batches, op.codes(ctx), mark);
  if (const int64_t stray = mark ? INT32_MAX - read(ctx, mark, 1)[0] : op.n; stray < op.n) {
    fail(Fault::value, "coords must have batch indices from 0 to ", batches - 1,
         " and cells from 0 to ", side - 1, " for bits=", bits, ", got ",
         read(ctx, op.coords + stray * K, K), " in row ", stray);
  }
}

}  // namespace vx::VX_DEVICE::sort

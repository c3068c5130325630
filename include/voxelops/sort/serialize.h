// Coordinates as places on a space-filling curve.
#pragma once

#include <voxelops/core/device.h>
#include <voxelops/sort/curves.h>
#include <vx/sort/declared.h>

namespace vx::VX_DEVICE::sort {

// The rows that one step of the loop takes.
#ifdef VX_CUDA
constexpr int kTogether = 1;
#else
constexpr int kTogether = 32;
#endif

template <class I, int K>
void validate(const SerializeOp<I, K>& op) {
  require_range("bits", op.bits, 1, lesser(31, kKeyBits / (K - 1)));
}

template <class I, int K>
void serialize(Context& ctx, const SerializeOp<I, K>& op) {
  constexpr int D = K - 1;
  const I* coords = op.coords;
  int64_t* codes = op.codes(ctx);
  const int bits = int(op.bits);
  const bool hilbert = op.order == Curve::hilbert;
  const int64_t side = int64_t(1) << bits, batches = int64_t(1) << (kKeyBits - D * bits);
  int32_t* first = op.check ? ctx.scratch<int32_t>(1) : nullptr;
  if (first) for_each(ctx, 1, VX_LAMBDA(int64_t) { *first = INT32_MAX; });
  const int64_t n = op.n;
  for_each(
      ctx, ceil_div(n, kTogether),
      VX_LAMBDA(int64_t step) {
        const int64_t begin = step * kTogether;
        const int size = int(lesser<int64_t>(kTogether, n - begin));
        Cells<D, kTogether> cells{};
        for (int j = 0; j < size; ++j) {
          const I* row = coords + (begin + j) * K;
          bool fits = within(row[0], batches), padding = row[0] == -1;
          VX_UNROLL
          for (int axis = 0; axis < D; ++axis) {
            cells.axes[axis][j] = uint32_t(row[axis + 1] & (side - 1));
            fits &= within(row[axis + 1], side);
            padding &= row[axis + 1] == -1;
          }
          if (first && !fits && !padding) atomic_min(first, int32_t(begin + j));
        }
        uint64_t places[kTogether];
        hilbert ? cells.hilbert_codes(bits, places) : cells.z_codes(places);
        for (int j = 0; j < size; ++j) {
          const int64_t batch = coords[(begin + j) * K];
          codes[begin + j] = within(batch, batches) ? batch << D * bits | int64_t(places[j]) : -1;
        }
      },
      256);
  if (const int64_t stray = first ? read(ctx, first, 1)[0] : op.n; stray < op.n) {
    fail(Fault::value, "coords must have batch indices from 0 to ", batches - 1,
         " and cells from 0 to ", side - 1, " for bits=", bits, ", got ",
         read(ctx, coords + stray * K, K), " in row ", stray);
  }
}

}  // namespace vx::VX_DEVICE::sort

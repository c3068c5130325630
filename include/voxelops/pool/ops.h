// Pooling. A gradient is the same fold over the reverse table.
#pragma once

#include <voxelops/maps/reverse.h>
#include <vx/pool/declared.h>
#include <vx/pool/kernels.h>

namespace vx::VX_DEVICE::pool {

template <class T>
void pool_max(Context& ctx, const PoolMaxOp<T>& op) {
  fold<FindMaxima>(ctx, op.table, op.features, op.from_zero, op.out(ctx).data);
}

template <class T>
void validate(const PoolMaxGradientOp<T>& op) {
  require_range("the table's columns", op.k, 0, maps::kMaxVolume);
}

template <class T>
void pool_max_gradient(Context& ctx, const PoolMaxGradientOp<T>& op) {
  T *out = op.out(ctx), *maxima = ctx.scratch<T>(op.grad.numel());
  int32_t* links = ctx.scratch<int32_t>(op.n * op.k);
  const In<int32_t> reverse{links, {op.n, op.k, 1, 1, 1}};
  fold<FindMaxima>(ctx, op.table, op.features, op.from_zero, maxima);
  maps::reverse_links(ctx, op.table, op.n, links);
  if (op.all_ties) return fold<SumWhereTied>(ctx, reverse, op.grad, maxima, op.features.data, out);
  int16_t* winners = ctx.scratch<int16_t>(op.grad.numel());
  fold<FindWinners>(ctx, op.table, op.features, maxima, winners);
  fold<SumWhereWon>(ctx, reverse, op.grad, winners, out);
}

template <class T>
void sum_pool(Context& ctx, const SumPoolOp<T>& op) {
  T* out = op.out(ctx);
  if constexpr (std::is_same_v<T, float>) {
    if (op.k > 512) return fold<SumManyNeighbors>(ctx, op.table, op.features, op.average, out);
  }
  fold<SumNeighbors>(ctx, op.table, op.features, op.average, out);
}

}  // namespace vx::VX_DEVICE::pool

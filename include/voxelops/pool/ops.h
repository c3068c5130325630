// Pooling. A gradient is the same fold over the reverse table.
#pragma once

#include <voxelops/maps/reverse.h>
#include <vx/pool/declared.h>

#ifdef VX_CUDA
#include <voxelops/pool/cuda.h>
#else
#include <voxelops/pool/cpu.h>
#endif

namespace vx::VX_DEVICE::pool {

template <class T>
void find_maxima(Context& ctx, In<T> features, In<int32_t> table, bool from_zero, T* out) {
  using W = Wide<T>;
  fold_neighbors(
      ctx, table, features, from_zero ? W(0) : -W(INFINITY),
      VX_LAMBDA(W best, int64_t from, int64_t, int32_t, int64_t)->W {
        const W value = W(features[from]);
        return (value > best) | (value != value) ? value : best;
      },
      VX_LAMBDA(W best, int64_t to, int32_t live, int64_t) { out[to] = T(live ? best : W(0)); });
}

template <class T>
void pool_max(Context& ctx, const PoolMaxOp<T>& op) {
  find_maxima<T>(ctx, op.features, op.table, op.from_zero, op.out(ctx));
}

template <class T>
void validate(const PoolMaxGradientOp<T>& op) {
  require_range("the table's columns", op.k, 0, maps::kMaxVolume);
}

template <class T>
void pool_max_gradient(Context& ctx, const PoolMaxGradientOp<T>& op) {
  using W = Wide<T>;
  const In<T> features = op.features, grad = op.grad;
  T *out = op.out(ctx), *maxima = ctx.scratch<T>(grad.numel());
  int32_t* links = ctx.scratch<int32_t>(op.n * op.k);
  const In<int32_t> reverse{links, {op.n, op.k, 1, 1, 1}};
  find_maxima<T>(ctx, features, op.table, op.from_zero, maxima);
  maps::reverse_links(ctx, op.table, op.n, links);
  const auto store = VX_LAMBDA(W sum, int64_t to, int32_t, int64_t) { out[to] = T(sum); };
  if (op.all_ties) {
    return fold_neighbors(
        ctx, reverse, grad, W(0),
        VX_LAMBDA(W sum, int64_t from, int64_t to, int32_t, int64_t)->W {
          const W value = W(grad[from]);
          return sum + (W(maxima[from]) == W(features[to]) ? value : W(0));
        },
        store);
  }
  // The offset of the first maximum, or of the last NaN as in torch.
  int16_t* winners = ctx.scratch<int16_t>(grad.numel());
  fold_neighbors(
      ctx, op.table, features, int32_t(-1),
      VX_LAMBDA(int32_t winner, int64_t from, int64_t to, int32_t k, int64_t)->int32_t {
        const W value = W(features[from]);
        return ((winner < 0) & (value == W(maxima[to]))) | (value != value) ? k : winner;
      },
      VX_LAMBDA(int32_t winner, int64_t to, int32_t, int64_t) { winners[to] = int16_t(winner); });
  fold_neighbors(
      ctx, reverse, grad, W(0),
      VX_LAMBDA(W sum, int64_t from, int64_t, int32_t k, int64_t)->W {
        const W value = W(grad[from]);
        return sum + (winners[from] == k ? value : W(0));
      },
      store);
}

template <class W, class T>
void sum_neighbors(Context& ctx, const SumPoolOp<T>& op) {
  const In<T> features = op.features;
  const bool average = op.average;
  T* out = op.out(ctx);
  fold_neighbors(
      ctx, op.table, features, W(0),
      VX_LAMBDA(W sum, int64_t from, int64_t, int32_t, int64_t)->W {
        return sum + Wide<T>(features[from]);
      },
      VX_LAMBDA(W sum, int64_t to, int32_t live, int64_t) {
        out[to] = T(Wide<T>(sum / W(average && live ? live : 1)));
      });
}

template <class T>
void sum_pool(Context& ctx, const SumPoolOp<T>& op) {
  // A long float32 sum loses digits that a float32 result could have shown.
  if constexpr (std::is_same_v<T, float>) {
    if (op.k > 512) return sum_neighbors<double>(ctx, op);
  }
  sum_neighbors<Wide<T>>(ctx, op);
}

}  // namespace vx::VX_DEVICE::pool

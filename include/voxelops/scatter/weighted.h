// The three derivatives of one sum: over i, j and c, weights[i, j] a[i, c] b[index[i, j], c].
// None of them stores the terms. Weights that are not given are ones.
#pragma once

#include <voxelops/scatter/index.h>
#include <vx/scatter/declared.h>

#ifdef VX_CUDA
#include <voxelops/scatter/cuda_weighted.h>
#else
#include <voxelops/scatter/cpu_weighted.h>
#endif

namespace vx::VX_DEVICE::scatter {

template <class T, class I>
void validate(const WeightedGatherOp<T, I>& op) {
  require_rows("index", op.m * op.k);
}

template <class T, class I>
void weighted_gather(Context& ctx, const WeightedGatherOp<T, I>& op) {
  const int32_t* rows = narrow_index(ctx, op.index, -1, op.n, op.check);
  const Out<T> out = op.out(ctx);
  if (out) blend_rows<T>(ctx, op.src, rows, op.weights, op.k, out);
}

template <class T, class I>
void validate(const WeightedScatterOp<T, I>& op) {
  require_rows("index", op.m * op.k);
  require_range("batches", op.batches, 0, kMaxRows);
  require_range("size", op.size, 0, kMaxRows);
  require_rows("the result, over the whole batch,", op.batches * op.size);
}

template <class T, class I>
void weighted_scatter(Context& ctx, const WeightedScatterOp<T, I>& op) {
  const Out<T> out = op.out(ctx);
  if (!out) return;
  const int64_t cells = op.batches * op.size;
  const int32_t* rows = narrow_index(ctx, op.index, -1, cells, false);
  spread_rows<T>(ctx, op.src, group_by(ctx, rows, op.m * op.k, cells), op.weights, op.k, out);
}

template <class T, class I>
void validate(const RowProductsOp<T, I>& op) {
  require_rows("index", op.m * op.k);
}

template <class T, class I>
void row_products(Context& ctx, const RowProductsOp<T, I>& op) {
  const Out<T> out = op.out(ctx);
  if (out) dot_rows<T>(ctx, op.src, narrow_index(ctx, op.index, -1, op.n, false), op.other, out);
}

// Two retired ops, on the same kernels.

template <class T>
void blend_rows(Context& ctx, const BlendRowsOp<T>& op) {
  const Out<T> out = op.out(ctx);
  const int32_t* rows = narrow_index(ctx, op.table, -1, op.n, false);
  if (out) blend_rows<T>(ctx, op.features, rows, op.weights, op.k, out);
}

template <class T>
void validate(const SpreadRowsOp<T>& op) {
  require_range("inputs", op.inputs, 0, kMaxRows);
  require_rows("table", op.m * op.k);
}

template <class T>
void spread_rows(Context& ctx, const SpreadRowsOp<T>& op) {
  const Out<T> out{op.out(ctx), {op.inputs, op.c, 1, 1, 1}};
  const Groups groups = group_by(ctx, op.table.data, op.m * op.k, op.inputs);
  if (out.numel()) spread_rows<T>(ctx, op.values, groups, op.weights, op.k, out);
}

}  // namespace vx::VX_DEVICE::scatter

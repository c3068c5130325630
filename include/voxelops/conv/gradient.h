// The gradients of a convolution's weight and bias.
#pragma once

#include <voxelops/core/partials.h>

#ifdef VX_CUDA
#include <voxelops/conv/cuda_gradient.h>
#else
#include <voxelops/conv/cpu_gradient.h>
#endif

namespace vx::VX_DEVICE::conv {

template <class T>
void depthwise_gradient(Context& ctx, const WeightGradient<T>& job) {
  const Matrices matrices = job.matrices;
  int64_t chunks;
  const Wide<T>* partial = depthwise_partials(ctx, job.features, job.grad, job.table, chunks);
  T *sums = ctx.scratch<T>(matrices.size()), *out = job.out;
  sum_partials(ctx, partial, chunks, matrices.size(), sums);
  for_each(
      ctx, matrices.size(), VX_LAMBDA(int64_t i) {
        out[matrices.at(i / matrices.groups, i % matrices.groups, 0, 0)] = sums[i];
      });
}

template <class T>
void validate(const SparseConvGradientOp<T>& op) {
  require_range("shape", op.shape, 0, kMaxRows);
  validate_matrices(op, product(op.shape));
}

template <class T>
void sparse_conv_gradient(Context& ctx, const SparseConvGradientOp<T>& op) {
  const WeightGradient<T> job{op.features, op.grad, Matrices(op), op.table, op.tf32, op.out(ctx)};
  if (op.features.numel() == 0 || op.grad.numel() == 0 || op.k == 0) {
    return fill_bytes(ctx, job.out, 0, job.matrices.size() * sizeof(T));
  }
  (job.matrices.depthwise() ? depthwise_gradient<T> : weight_gradient<T>)(ctx, job);
}

template <class T>
void column_sums(Context& ctx, const ColumnSumsOp<T>& op) {
  const T* values = op.values;
  const int64_t rows = op.n, columns = op.c;
  const int64_t chunk = greater<int64_t>(64, int64_t(std::sqrt(double(rows))));
  const int64_t chunks = ceil_div(rows, chunk);
  Wide<T>* partial = ctx.scratch<Wide<T>>(chunks * columns);
  for_each(
      ctx, chunks * columns,
      VX_LAMBDA(int64_t i) {
        const int64_t begin = i / columns * chunk, end = lesser(begin + chunk, rows);
        const T* column = values + i % columns;
        Wide<T> sum = 0;
        for (int64_t row = begin; row < end; ++row) sum += Wide<T>(column[row * columns]);
        partial[i] = sum;
      },
      256);
  sum_partials<T>(ctx, partial, chunks, columns, op.sums(ctx));
}

}  // namespace vx::VX_DEVICE::conv

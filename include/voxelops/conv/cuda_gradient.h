// The weight's gradient on CUDA, in splits of the rows whose sums are then added in order.
#pragma once

#include <voxelops/conv/cuda_plan.h>
#include <voxelops/core/partials.h>

namespace vx::cuda::conv {

template <class T, int N, bool TensorCores>
void gradient(Context& ctx, Rows<T> in, Rows<T> grad, Matrices matrices, Plan<const int32_t> plan,
              T* out) {
  constexpr int kDepth = gemm::kDepth<T>;
  const int64_t volume = matrices.volume, groups = matrices.groups;
  const int64_t depth = matrices.depth, columns = matrices.columns;
  const int64_t down = ceil_div(depth, kRows), across = ceil_div(columns, N);
  const int64_t size = matrices.size();
  // Enough splits of the rows to fill a large card. They follow from the sizes alone.
  const int64_t blocks = volume * groups * down * across;
  const int64_t splits = greater<int64_t>(1, lesser(2048 / blocks, plan.tiles / 4));
  Wide<T>* partial = ctx.scratch<Wide<T>>(splits * size);

  launch<gemm::kThreads>(
      ctx, splits * blocks, VX_LAMBDA() {
        const int64_t split = blockIdx.x / blocks, block = blockIdx.x % blocks;
        const int64_t first = block % across * N, top = block / across % down * kRows;
        const int64_t matrix = block / across / down, k = matrix / groups, group = matrix % groups;
        // A split takes every `splits`-th tile, since neighbouring tiles lack the same offsets.
        const auto input = [&](int stage, int r) {
          return plan.inputs[((split + stage * splits) * volume + k) * kRows + r];
        };
        const int stages = int(ceil_div(plan.tiles - split, splits));
        gemm::block_product<T, N, TensorCores, true>(
            {plan.live + split * volume + k, splits * volume, stages, kRows / kDepth},
            [&](int stage, int part, int r, int c) {
              return in.at(input(stage, part * kDepth + r), group, top + c);
            },
            [&](int stage, int part, int r, int c) {
              const int at = part * kDepth + r;
              const int32_t row = plan.outputs[(split + stage * splits) * kRows + at];
              return grad.at(input(stage, at) < 0 ? -1 : row, group, first + c);
            },
            [&](int r, int c, Wide<T> sum) {
              if (top + r >= depth || first + c >= columns) return;
              partial[split * size + matrices.at(k, group, top + r, first + c)] = sum;
            });
      });
  sum_partials(ctx, partial, splits, size, out);
}

template <class T>
void weight_gradient(Context& ctx, const WeightGradient<T>& job) {
  const Plan<const int32_t> plan = plan_of(ctx, job.table, job.features.dim(0));
  const Rows<T> in = aligned_rows(ctx, job.features, job.matrices.groups);
  const Rows<T> rows = aligned_rows(ctx, job.grad, job.matrices.groups);
  with_tiling<T>(job.matrices.columns, job.tf32, [&](auto width, auto tensor_cores) {
    gradient<T, decltype(width)::value, decltype(tensor_cores)::value>(ctx, in, rows, job.matrices,
                                                                       plan, job.out);
  });
}

// Returns the chunks' sums, each [K, C], and writes their number.
template <class T>
const Wide<T>* depthwise_partials(Context& ctx, In<T> features, In<T> grad, In<int32_t> table,
                                  int64_t& count) {
  const int64_t rows = table.dim(0), volume = table.dim(1), channels = grad.dim(1);
  const int64_t chunks = lesser<int64_t>(ceil_div(rows, 8 * volume), 1024),
                size = volume * channels;
  Wide<T>* partial = ctx.scratch<Wide<T>>(chunks * size);
  for_each(
      ctx, chunks * size, VX_LAMBDA(int64_t i) {
        const int64_t chunk = i / size, k = i % size / channels, c = i % channels;
        const int64_t end = rows * (chunk + 1) / chunks;
        Wide<T> sum = 0;
        for (int64_t m = rows * chunk / chunks; m < end; ++m) {
          const int64_t row = table[m * volume + k];
          if (!within(row, features.dim(0))) continue;
          sum += Wide<T>(features[row * channels + c]) * Wide<T>(grad[m * channels + c]);
        }
        partial[i] = sum;
      });
  count = chunks;
  return partial;
}

}  // namespace vx::cuda::conv

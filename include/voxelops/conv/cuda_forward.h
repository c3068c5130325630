// Convolution on CUDA: output-stationary implicit GEMM.
#pragma once

#include <voxelops/conv/cuda_plan.h>
#include <voxelops/pool/cuda.h>

namespace vx::cuda::conv {

template <class T, int N, bool TensorCores>
void forward(Context& ctx, Rows<T> in, const T* weight, Matrices matrices, const T* bias,
             Plan<const int32_t> plan, Out<T> out) {
  constexpr int kDepth = gemm::kDepth<T>;
  const int64_t volume = matrices.volume, depth = matrices.depth, columns = matrices.columns;
  const int64_t parts = ceil_div(depth, kDepth), per_group = ceil_div(columns, N);
  const int64_t panels = matrices.groups * per_group, lines = parts * kDepth;

  // [panel][offset][input channel][column], padded with zeros
  T* packed = ctx.scratch<T>(panels * volume * lines * N);
  for_each(
      ctx, panels * volume * lines * N, VX_LAMBDA(int64_t i) {
        const int64_t c = i / N % lines, k = i / N / lines % volume, panel = i / N / lines / volume;
        const int64_t group = panel / per_group, column = panel % per_group * N + i % N;
        const int64_t at = matrices.at(k, group, c, column);
        packed[i] = c < depth && column < columns ? weight[at] : T(0.f);
      });

  launch<gemm::kThreads>(
      ctx, plan.tiles * panels, VX_LAMBDA() {
        // Backwards, because the tiles with the most offsets sort last.
        const int64_t tile = plan.tiles - 1 - blockIdx.x / panels, panel = blockIdx.x % panels;
        const int64_t group = panel / per_group, first = panel % per_group * N;
        const int32_t* inputs = plan.inputs + tile * volume * kRows;
        const T* weights = packed + panel * volume * lines * N;
        gemm::block_product<T, N, TensorCores, false>(
            {plan.live + tile * volume, 1, int(volume), int(parts)},
            [&](int k, int part, int r, int c) {
              return in.at(inputs[k * kRows + r], group, part * kDepth + c);
            },
            [&](int k, int part, int r, int c) {
              return weights + (k * lines + part * kDepth + r) * N + c;
            },
            [&](int r, int c, Wide<T> sum) {
              const int64_t row = plan.outputs[tile * kRows + r];
              const int64_t channel = group * columns + first + c;
              if (row < 0 || first + c >= columns) return;
              out[row * out.dim(1) + channel] = T(bias ? sum + Wide<T>(bias[channel]) : sum);
            });
      });
}

template <class T>
void convolve(Context& ctx, const Convolution<T>& conv) {
  const Plan<const int32_t> plan = plan_of(ctx, conv.table, conv.features.dim(0));
  const Rows<T> in = aligned_rows(ctx, conv.features, conv.matrices.groups);
  with_tiling<T>(conv.matrices.columns, conv.tf32, [&](auto width, auto tensor_cores) {
    forward<T, decltype(width)::value, decltype(tensor_cores)::value>(
        ctx, in, conv.weight, conv.matrices, conv.bias, plan, conv.out);
  });
}

}  // namespace vx::cuda::conv

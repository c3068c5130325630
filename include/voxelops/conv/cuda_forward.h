// Convolution on CUDA, for training, frozen and int8 layers alike.
#pragma once

#include <voxelops/conv/cuda_choice.h>
#include <voxelops/conv/cuda_problems.h>
#include <vx/conv/forward_kernels.h>
#include <vx/conv/forward_variants.h>

namespace vx::cuda::conv {

template <class T>
void convolve_frozen(Context& ctx, const FrozenConvolution<T>& conv) {
  const Matrices& m = conv.matrices;
  require_range("the weight's offsets times input channels", m.volume * m.depth, 0, (1 << 29) - 1);
  const Table table(conv.table, conv.features.dim(0));
  Copy features{}, weight{};
  ForwardProblem<T> problem{
      rows_of(ctx, conv.features.data, conv.features.dim(0), m.groups, m.depth, sizeof(T),
              features),
      weight_of(ctx, conv.weight, m, sizeof(T), conv.tf32 && sizeof(T) == 4, conv.constant, weight),
      plan_of(ctx, table),
      Finish<T>(conv.epilogue, m.columns),
      uint32_t(m.columns),
      m.groups};
  align(ctx, sizeof(T), features, weight);

  const int depth = problem.features.group_bytes <= 32 ? 32 : 64;
  const auto blocks = [&](const auto& variant) -> int64_t {
    if (variant.tensor != uses_tensor_cores<T>(conv.tf32) || variant.depth != depth) return 0;
    return ceil_div(table.rows, variant.rows) * m.groups * ceil_div(m.columns, variant.columns);
  };
  const Shape shape{"forward", table.rows, m.volume, m.groups, m.depth, m.columns};
  const auto& variant = choose_variant(ctx.device, shape, variants_of(problem), blocks);
  problem.panels = ceil_div(m.columns, variant.columns);
  problem.parts = int(ceil_div(problem.features.group_bytes, depth));
  variant.launch(ctx, blocks(variant), problem);
}

// For `int8.h`, which is another unit.
template void convolve_frozen(Context&, const FrozenConvolution<int8_t>&);

template <class T>
void convolve(Context& ctx, const Convolution<T>& conv) {
  Epilogue<Wide<T>> epilogue = plain_epilogue(conv.out);
  epilogue.fold.bias = conv.bias;
  epilogue.fold.bias_dtype = epilogue.out_dtype;
  if (conv.moments) {
    conv.moments->allocate(ctx, conv.out.dim(0), 32, conv.out.dim(1));
    epilogue.moments = *conv.moments;
  }
  convolve_frozen(ctx, FrozenConvolution<T>{conv.features, conv.weight, conv.matrices, conv.table,
                                            conv.tf32, epilogue});
}

}  // namespace vx::cuda::conv

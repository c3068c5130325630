// `cpu.h`'s fold on CUDA, for other families' functors.
#pragma once

#include <vx/pool/any_fold.h>

namespace vx::cuda::pool {

template <class T, class A, class Step, class Finish>
void fold_neighbors(Context& ctx, In<int32_t> table, In<T> source, A start, Step step,
                    Finish finish) {
  const int64_t channels = source.dim(1);
  FoldElements::launch(ctx, table.dim(0) * channels, table, source.dim(0), channels, start, step,
                       finish);
}

}  // namespace vx::cuda::pool

// `cpu.h`'s fold on CUDA: a thread for each element, so that a warp reads along the channels.
#pragma once

#include <voxelops/cuda/runtime.h>

namespace vx::cuda::pool {

template <class A, class Step, class Finish>
struct Fold {
  In<int32_t> table;
  int64_t inputs, channels;
  A start;
  Step step;
  Finish finish;

  __device__ void operator()(int64_t to) const {
    const int64_t m = to / channels, c = to - m * channels, volume = table.dim(1);
    A total = start;
    int32_t live = 0;
    for (int32_t k = 0; k < volume; ++k) {
      const int64_t row = table[m * volume + k];
      if (!within(row, inputs)) continue;
      total = step(total, row * channels + c, to, k, c);
      ++live;
    }
    finish(total, to, live, c);
  }
};

template <class T, class A, class Step, class Finish>
void fold_neighbors(Context& ctx, In<int32_t> table, In<T> source, A start, Step step,
                    Finish finish) {
  const int64_t inputs = source.dim(0), channels = source.dim(1);
  const Fold<A, Step, Finish> fold{table, inputs, channels, start, step, finish};
  for_each(ctx, table.dim(0) * channels, fold);
}

}  // namespace vx::cuda::pool

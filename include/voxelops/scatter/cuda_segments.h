// `cpu_segments.h`'s functions on CUDA, which asserts where the CPU raises.
#pragma once

#include <vx/scatter/segment_kernels.h>

namespace vx::cuda::scatter {

template <class I>
void list_winners(Context& ctx, In<uint8_t> won, const I* index, int64_t size, int64_t* rows) {
  ListWinners<I>::launch(ctx, won.dim(0), won.dim(1), won, index, size, rows);
}

inline void find_segments(Context& ctx, const Ragged& batch, int32_t* index) {
  FindSegments::launch(ctx, greater(batch.rows, batch.parts), batch, index);
}

template <class I>
void check_index(Context& ctx, In<I> index, int64_t least, int64_t size, int32_t* rows) {
  AssertIndex<I>::launch(ctx, index.numel(), index, least, size, rows);
}

}  // namespace vx::cuda::scatter

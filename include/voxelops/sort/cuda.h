// `cpu.h`'s functions on CUDA.
#pragma once

#include <vx/sort/kernels.h>

namespace vx::cuda::sort {

// Learning which bits are in use would cost a wait for the device, so all are sorted.
template <class I>
int bits_to_sort(const PackedRows<I>&, int) {
  return kWordBits;
}

template <class K>
K varying_bits(Context&, const K*, int64_t) {
  return -1;
}

template <class I>
void lowest_words(Context& ctx, PackedRows<I> rows, int64_t n, int bits, Word* words) {
  PackWords<I>::launch(ctx, n, rows, 0, bits, nullptr, nullptr, words);
}

template <class I>
void number_runs(Context& ctx, SortedRows<I> sorted, int64_t n, int32_t* rank) {
  MarkRuns<I>::launch(ctx, n + 1, sorted, rank);
  exclusive_sum(ctx, rank, n + 1);
}

}  // namespace vx::cuda::sort

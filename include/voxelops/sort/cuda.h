// `cpu.h`'s functions on CUDA.
#pragma once

#include <voxelops/cuda/primitives.h>
#include <voxelops/sort/row_order.h>

namespace vx::cuda::sort {

using Word = int64_t;
constexpr int kWordBits = 63;
constexpr int64_t kSurveyRows = 32;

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
  for_each(ctx, n, VX_LAMBDA(int64_t i) { words[i] = Word(rows.word(i, 0, bits)); });
}

__device__ inline int ones(uint64_t word) { return __popcll(word); }

}  // namespace vx::cuda::sort

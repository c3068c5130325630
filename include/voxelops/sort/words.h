// Keys and rows as the words that `sort_pairs` sorts.
#pragma once

#include <voxelops/core/device.h>
#include <voxelops/sort/row_order.h>

namespace vx::VX_DEVICE::sort {

// One step of a loop surveys `kSurveyRows` rows, or encodes `kTogether`.
#ifdef VX_CUDA
using Word = int64_t;
constexpr int64_t kSurveyRows = 32, kTogether = 1;
__device__ inline int ones(uint64_t word) { return __popcll(word); }
#else
using Word = int32_t;
constexpr int64_t kSurveyRows = 1024, kTogether = 32;
VX_FN int ones(uint64_t word) { return __builtin_popcountll(word); }
#endif

constexpr int kWordBits = 8 * sizeof(Word) - 1;

// The bits of a key that decide its place, moved down by `shift`. `flip` makes them unsigned.
template <class K>
struct Digits {
  using U = std::make_unsigned_t<K>;
  U deciding, flip;
  int shift;

  VX_FN K of(K key) const { return K(((U(key) ^ flip) & deciding) >> shift); }
  VX_FN K restore(K digits, K others) const {
    return K((((U(digits) << shift) ^ flip) & deciding) | (U(others) & ~deciding));
  }
};

// Rows in an order, with the dropped ones last, and the last word by which they were sorted.
template <class I>
struct SortedRows {
  PackedRows<I> rows;
  const int32_t* order;
  const Word* words;
  int bits;
  bool partial;  // whether equal words may hide different rows

  VX_FN bool is_dropped(int64_t at) const { return words[at] >> bits; }

  VX_FN bool begins_run(int64_t at) const {
    const int64_t before = greater<int64_t>(at - 1, 0);
    const bool differs = (at == 0) | (words[at] != words[before]);
    if (!partial) return differs;
    return differs || (!is_dropped(at) && !rows.same(order[at], order[before]));
  }
};

}  // namespace vx::VX_DEVICE::sort

// What the CUDA convolution derives from a table, and keeps beside it.
#pragma once

#include <voxelops/cuda/pack.h>
#include <voxelops/cuda/ptx.h>

namespace vx::cuda::conv {

// A link is an input row if it is below `inputs` as an unsigned number.
struct Table {
  const int32_t* data;
  int64_t rows;
  int volume;
  uint32_t inputs;

  Table(In<int32_t> table, int64_t inputs)
      : data(table),
        rows(table.dim(0)),
        volume(int(table.dim(1))),
        inputs(uint32_t(lesser(inputs, kMaxExtent))) {}

  // Calls `body(r, link)` for offset `k` of `count` rows, at most 32, that lie `stride` apart.
  template <class F>
  __device__ __forceinline__ void each_link(int64_t first, int stride, int count, int k,
                                            const F& body) const {
    const int32_t* link = data + first * volume + k;
    const int64_t step = int64_t(stride) * volume;
    if (count == 32) {
      VX_UNROLL
      for (int r = 0; r < 32; ++r, link += step) body(r, uint32_t(__ldg(link)));
    } else {
      VX_ROLLED
      for (int r = 0; r < count; ++r, link += step) body(r, uint32_t(__ldg(link)));
    }
  }

  // A bit for each of those rows that has the offset.
  __device__ __forceinline__ uint32_t holders(int64_t first, int stride, int count, int k) const {
    uint32_t bits = 0;
    each_link(first, stride, count, k, [&](int r, uint32_t input) {
      if (input < inputs) bits |= 1u << r;
    });
    return bits;
  }
};

// The table in an order where neighbouring rows lack the same offsets, in bands of 32 rows.
// The order decides how much work is skipped, and no bit of any finite result.
struct Plan {
  uint32_t bands;  // enough to fill the tallest tile
  int volume, words;
  int32_t* order;  // [band][slot]: the table's rows, then -1
  int32_t* links;  // [band][offset][slot], written only where the band has the offset
  uint2* live;     // [word][band]: for each half of the band, a bit for each offset that it has

  // Rows 8 apart lie side by side, since one thread needs them.
  VX_FN static uint32_t slot(uint32_t place) {
    return place / 32 * 32 + place % 8 * 4 + place % 32 / 8;
  }
};

// Two or four neighbouring slots of `Plan::links`.
template <int Count>
__device__ __forceinline__ Pack<uint32_t, Count> read_links(const int32_t* slots) {
  using Vector = std::conditional_t<Count == 4, uint4, uint2>;
  return bit_cast<Pack<uint32_t, Count>>(__ldg(reinterpret_cast<const Vector*>(slots)));
}

// The keys of rows, in sorted runs.
struct Sorted {
  uint32_t *keys, *rows;
};

// One of the five steps that transpose a warp's 32 x 32 bits. `Low` has the bits that lack `Gap`.
template <int Gap, uint32_t Low>
__device__ __forceinline__ uint32_t swap_corners(uint32_t bits) {
  const uint32_t other = __shfl_xor_sync(kAllLanes, bits, Gap);
  return threadIdx.x & Gap ? bits & ~Low | other >> Gap & Low : bits & Low | other << Gap & ~Low;
}

// Each offset's (input, output) pairs by rising output, filled up with -1 to a multiple of
// `kRound`.
struct Pairs {
  static constexpr int kRound = 64;
  int64_t capacity;
  uint2* lists;  // [offset][capacity]
  uint32_t* counts;
};

}  // namespace vx::cuda::conv

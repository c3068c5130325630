// A cell's place on a curve that fills a cube of 2^bits cells a side. D * bits is at most 63.
#pragma once

#include <voxelops/core/base.h>

namespace vx {

// Runs of `run` set bits, one run in every D.
constexpr uint64_t runs_of_bits(int run, int d) {
  uint64_t mask = 0;
  for (int bit = 0; bit < 64; ++bit) mask |= uint64_t(bit / run % d == 0) << bit;
  return mask;
}

// Moves bit i to bit D i.
template <int D, int Run = 16>
VX_FN uint64_t spread_bits(uint64_t bits) {
  if constexpr (Run == 0) {
    return bits;
  } else {
    constexpr uint64_t mask = runs_of_bits(Run, D);
    return spread_bits<D, Run / 2>((bits | bits << Run * (D - 1)) & mask);
  }
}

// The first axis has the highest bit of each group.
template <int D>
VX_FN uint64_t z_code(const uint32_t* cell) {
  uint64_t code = 0;
  VX_UNROLL
  for (int axis = 0; axis < D; ++axis) code = code << 1 | spread_bits<D>(cell[axis]);
  return code;
}

// Skilling's method: undo each level's reflections and exchanges, then decode a Gray code.
template <int D>
VX_FN uint64_t hilbert_code(const uint32_t* cell, int bits) {
  uint32_t turned[D];
  VX_UNROLL
  for (int axis = 0; axis < D; ++axis) turned[axis] = cell[axis];
  for (int bit = bits - 1; bit > 0; --bit) {
    const uint32_t below = (1u << bit) - 1;
    VX_UNROLL
    for (int axis = 0; axis < D; ++axis) {
      const uint32_t set = -(turned[axis] >> bit & 1);
      const uint32_t exchanged = (turned[0] ^ turned[axis]) & below & ~set;
      turned[0] ^= exchanged | (below & set);
      turned[axis] ^= exchanged;
    }
  }
  uint64_t code = z_code<D>(turned);
  VX_UNROLL
  for (int shift = 1; shift < 64; shift *= 2) code ^= code >> shift;
  return code;
}

}  // namespace vx

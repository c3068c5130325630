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

// N cells, side by side so that loops over them become vector code.
template <int D, int N = 1>
struct Cells {
  uint32_t axes[D][N];

  // The first axis has the highest bit of each group.
  VX_FN void z_codes(uint64_t* codes) const {
    for (int j = 0; j < N; ++j) {
      uint64_t code = 0;
      VX_UNROLL
      for (int axis = 0; axis < D; ++axis) code = code << 1 | spread_bits<D>(axes[axis][j]);
      codes[j] = code;
    }
  }

  // Skilling's method: undo each level's reflections and exchanges, then decode a Gray code.
  VX_FN void hilbert_codes(int bits, uint64_t* codes) const {
    Cells turned = *this;
    for (int bit = bits - 1; bit > 0; --bit) {
      const uint32_t below = (1u << bit) - 1;
      for (int j = 0; j < N; ++j) {
        VX_UNROLL
        for (int axis = 0; axis < D; ++axis) {
          uint32_t &first = turned.axes[0][j], &own = turned.axes[axis][j];
          const uint32_t set = 0 - (own >> bit & 1), exchanged = (first ^ own) & below & ~set;
          first ^= exchanged | (below & set);
          own ^= exchanged;
        }
      }
    }
    turned.z_codes(codes);
    for (int j = 0; j < N; ++j) {
      VX_UNROLL
      for (int step = 0; step < 6; ++step) codes[j] ^= codes[j] >> (1 << step);
    }
  }
};

}  // namespace vx

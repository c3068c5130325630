// Micro-kernels on AMX's tile registers: W is float for pairs of bfloat16, and int32 for int8.
#pragma once

#include <voxelops/conv/microkernel.h>

namespace vx::cpu::conv {

// A tile has this many rows, of as many words.
constexpr int kAmxSide = 16;

#ifdef VX_HAS_AMX
#define VX_AMX VX_AVX512_WITH(",amx-tile,amx-bf16,amx-int8")
// GCC's tile intrinsics do not tell it which memory they touch.
#define VX_AMX_FENCE() asm volatile("" ::: "memory")

VX_AMX inline void enter_amx() {
  struct alignas(64) Configuration {
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
  };
  static const Configuration kFullTiles{
      1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  _tile_loadconfig(&kFullTiles);
}

VX_AMX inline void leave_amx() { _tile_release(); }

// Tiles 0 to 3 hold sums, 4 the inputs, and 6 and 7 the weights. Their numbers have to be literals.
#define VX_AMX_PRODUCT(sum, weights)                                          \
  if constexpr (sum < Tiles) {                                                \
    _tile_loadd(weights, panel + step * kWidth + sum * kAmxSide, 4 * kWidth); \
    if constexpr (std::is_same_v<W, float>) {                                 \
      _tile_dpbf16ps(sum, 4, weights);                                        \
    } else {                                                                  \
      _tile_dpbssd(sum, 4, weights);                                          \
    }                                                                         \
  }
#define VX_AMX_TAKE(sum)                                      \
  if constexpr (sum < Tiles) {                                \
    _tile_stored(sum, products + sum * kAmxSide, 4 * kWidth); \
    _tile_zero(sum);                                          \
  }

// A forward kernel whose blocks are single pairs. It gathers them sixteen at a time, one batch
// ahead of the products, because a tile cannot be loaded from stores that are still in flight.
template <class W, int Tiles>
VX_AMX void amx_kernel(VX_MICROKERNEL_ARGUMENTS(W)) {
  constexpr int kWidth = Tiles * kAmxSide, kCells = kAmxSide * kAmxSide;
  alignas(64) W gathered[2][kMaxSteps * kAmxSide], products[kAmxSide * kWidth];
  // The spare entries after a list name real rows, whose products are dropped.
  static_assert(kSparePairs >= kAmxSide);
  const auto gather = [&](int64_t first) VX_AMX {
    W* to = gathered[first / kAmxSide % 2];
    for (int r = 0; r < kAmxSide; ++r) {
      const W* row = in + input_of(pairs[first + r]) * stride;
      for (int64_t step = 0; step < steps; step += kAmxSide) {
        memcpy(to + step / kAmxSide * kCells + r * kAmxSide, row + step, 64);
      }
    }
  };
  gather(0);
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t first = 0; first < blocks; first += kAmxSide) {
    VX_AMX_FENCE();
    for (int64_t step = 0; step < steps; step += kAmxSide) {
      _tile_loadd(4, gathered[first / kAmxSide % 2] + step / kAmxSide * kCells, 64);
      VX_AMX_PRODUCT(0, 6) VX_AMX_PRODUCT(1, 7) VX_AMX_PRODUCT(2, 6) VX_AMX_PRODUCT(3, 7)
    }
    if (first + kAmxSide < blocks) gather(first + kAmxSide);
    VX_AMX_TAKE(0) VX_AMX_TAKE(1) VX_AMX_TAKE(2) VX_AMX_TAKE(3) VX_AMX_FENCE();
    for (int64_t r = 0; r < lesser<int64_t>(kAmxSide, blocks - first); ++r) {
      W* out = sums + output_of(pairs[first + r]) * kWidth;
      _Pragma("omp simd simdlen(16)") for (int c = 0; c < kWidth; ++c) out[c] +=
          products[r * kWidth + c];
    }
  }
}
#endif

// None unless AMX is active and permitted, and `depth` input channels fill whole tiles.
template <class W>
std::vector<MicroKernels<W>> amx_kernels([[maybe_unused]] int64_t depth) {
#ifdef VX_HAS_AMX
  constexpr int kPerWord = std::is_same_v<W, float> ? 2 : 4;
  if (active_isa == Isa::amx && depth % (kPerWord * kAmxSide) == 0 && amx_is_permitted()) {
    return {{16, 1, kPerWord, false, {amx_kernel<W, 1>}, {}, enter_amx, leave_amx},
            {32, 1, kPerWord, false, {amx_kernel<W, 2>}, {}, enter_amx, leave_amx},
            {64, 1, kPerWord, false, {amx_kernel<W, 4>}, {}, enter_amx, leave_amx}};
  }
#endif
  return {};
}

}  // namespace vx::cpu::conv

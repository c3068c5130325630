// What one list of pairs adds to a weight's gradient. Its sums run over the pairs, so for products
// of bfloat16 each word of an operand holds one channel of two pairs.
#pragma once

#include <voxelops/conv/cpu_amx.h>
#include <voxelops/conv/cpu_copies.h>
#include <voxelops/conv/cpu_plan.h>

namespace vx::cpu::conv {

// Runs the gradient kernels over all `channels` of a list of pairs. Every block of channels reads
// the same rows, so the list goes in runs whose rows stay in the first cache. Inputs that lie a
// large power of two apart share few of its sets.
template <class T>
void vector_gradient(const MicroKernels<T>& set, const T* in, int64_t stride, const Pair* pairs,
                     int64_t channels, int64_t listed, const T* grad, T* sums, Prefetcher& ahead) {
  constexpr int64_t kGradBytes = 16 << 10, kCacheBytes = 32 << 10, kFewestPairs = 32;
  const int64_t most =
      lesser(kGradBytes / int64_t(sizeof(T)) / set.width,
             greater(kCacheBytes / int64_t(sizeof(T)) / (stride & -stride), kFewestPairs));
  const int64_t runs = ceil_div(listed, most);
  for (int64_t run = 0; run < runs; ++run) {
    const int64_t begin = listed * run / runs, steps = listed * (run + 1) / runs - begin;
    set.cover(channels, [&](int height, int blocks, int channel) {
      ahead.beside(blocks, [&](int count, int first) {
        const int64_t c = channel + first * height;
        set.general[height - 1](in + c, stride, pairs + begin, count, steps, grad, set.width,
                                sums + c * set.width);
      });
    });
  }
}

// The rows of one list, then rows of zeros up to a multiple of 32.
struct PairedRows {
  static constexpr int kMultiple = 2 * kAmxSide;
  const BFloat16 *inputs[kTileRows], *grads[kTileRows];
  int64_t count;

  VX_FN PairedRows(const BFloat16* in, int64_t stride, const Pair* pairs, int64_t listed,
                   const BFloat16* grad, int64_t width)
      : count(ceil_div(listed, kMultiple) * kMultiple) {
    static constexpr BFloat16 kZeros[kMaxSteps] = {};
    for (int64_t p = 0; p < listed; ++p) {
      inputs[p] = in + input_of(pairs[p]) * stride;
      grads[p] = grad + output_of(pairs[p]) * width;
    }
    for (int64_t p = listed; p < count; ++p) inputs[p] = grads[p] = kZeros;
  }
};

// words[p / 2][c] holds rows[p][c] and rows[p + 1][c].
inline void interleave(const BFloat16* const* rows, int64_t count, int64_t columns, float* words) {
  for_cells(ceil_div(count, 2), columns, [=](int64_t r, int64_t c) {
    words[r * columns + c] =
        bit_cast<float>(rows[2 * r][c].bits | uint32_t(rows[2 * r + 1][c].bits) << 16);
  });
}

// The gradient kernels' contract for all `channels` of a list, where the kernels multiply words.
inline void dot_gradient(const MicroKernels<float>& set, const BFloat16* in, int64_t stride,
                         const Pair* pairs, int64_t channels, int64_t listed, const BFloat16* grad,
                         float* sums, Prefetcher& ahead) {
  const PairedRows rows(in, stride, pairs, listed, grad, set.width);
  alignas(64) float inputs[kTileRows / 2 * kMaxSteps], grads[kTileRows / 2 * kMaxWidth];
  interleave(rows.inputs, listed, channels, inputs);
  interleave(rows.grads, listed, set.width, grads);
  Pair in_order[kTileRows / 2 + kSparePairs] = {};
  const int64_t steps = ceil_div(listed, 2);
  for (int32_t p = 0; p < steps; ++p) in_order[p] = make_pair(p, p);
  vector_gradient(set, inputs, channels, in_order, channels, steps, grads, sums, ahead);
}

#ifdef VX_HAS_AMX
// Eight channels of 32 rows become eight rows of a tile. Each 128-bit lane transposes eight rows.
VX_AMX VX_FN void transpose_for_amx(const BFloat16* const* rows, int64_t channel, __m512i* tile) {
  __m512i a[8], b[8];
  VX_UNROLL
  for (int r = 0; r < 8; ++r) {
    const auto from = [&](int lane) {
      return reinterpret_cast<const __m128i*>(rows[8 * lane + r] + channel);
    };
    a[r] = _mm512_castsi128_si512(_mm_loadu_si128(from(0)));
    a[r] = _mm512_inserti32x4(a[r], _mm_loadu_si128(from(1)), 1);
    a[r] = _mm512_inserti32x4(a[r], _mm_loadu_si128(from(2)), 2);
    a[r] = _mm512_inserti32x4(a[r], _mm_loadu_si128(from(3)), 3);
  }
  VX_UNROLL
  for (int r = 0; r < 4; ++r) {
    b[r] = _mm512_unpacklo_epi16(a[2 * r], a[2 * r + 1]);
    b[r + 4] = _mm512_unpackhi_epi16(a[2 * r], a[2 * r + 1]);
  }
  VX_UNROLL
  for (int half = 0; half < 8; half += 4) {
    const __m512 w = __m512(b[half]), x = __m512(b[half + 1]), y = __m512(b[half + 2]),
                 z = __m512(b[half + 3]);
    transpose_lanes(w, x, y, z, reinterpret_cast<float*>(tile + half), kAmxSide);
  }
}

// Each sixteen channels of 32 rows become a tile.
VX_AMX VX_FN void interleave_for_amx(const BFloat16* const* rows, int64_t channel, int tiles,
                                     __m512i* tile) {
  const __m512i zip = _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8,
                                       23, 7, 22, 6, 21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  VX_UNROLL
  for (int r = 0; r < kAmxSide; ++r) {
    const auto* even = reinterpret_cast<const __m256i*>(rows[2 * r] + channel);
    const auto* odd = reinterpret_cast<const __m256i*>(rows[2 * r + 1] + channel);
    for (int t = 0; t < tiles; ++t) {
      const __m512i low = _mm512_castsi256_si512(_mm256_loadu_si256(even + t));
      tile[t * kAmxSide + r] =
          _mm512_permutexvar_epi16(zip, _mm512_inserti32x8(low, _mm256_loadu_si256(odd + t), 1));
    }
  }
}

// Two tiles for each step of 32 pairs.
using AmxOperand = __m512i[kTileRows / PairedRows::kMultiple][2 * kAmxSide];

// Tiles 0 to 3 hold sums, 4 and 5 transposed inputs, and 6 and 7 gradients.
#define VX_AMX_SUMS(action)                                  \
  action(0, corner, 4 * width);                              \
  if (Wide) action(1, corner + kAmxSide, 4 * width);         \
  if (Tall) action(2, corner + kAmxSide * width, 4 * width); \
  if (Wide && Tall) action(3, corner + kAmxSide * (width + 1), 4 * width)

// Adds to a block of one or two tiles by one or two. The first block of a row or column of blocks
// fills the operand that they share as it goes.
template <bool Tall, bool Wide>
VX_AMX void amx_block(const PairedRows& rows, int64_t top, int64_t left, AmxOperand& inputs,
                      AmxOperand& grads, float* sums, int64_t width, Prefetcher& ahead) {
  const int64_t steps = rows.count / rows.kMultiple;
  float* corner = sums + top * width + left;
  VX_AMX_SUMS(_tile_loadd);
  for (int64_t step = 0; step < steps; ++step) {
    if (top == 0) {
      interleave_for_amx(rows.grads + step * rows.kMultiple, left, 1 + Wide, grads[step]);
    }
    for (int c = 0; left == 0 && c < (1 + Tall) * kAmxSide; c += 8) {
      VX_AMX_FENCE();  // or the compiler keeps all 32 addresses in vector registers
      transpose_for_amx(rows.inputs + step * rows.kMultiple, top + c, inputs[step] + c);
    }
    if (left == 0) ahead.advance();
    VX_AMX_FENCE();
    _tile_loadd(4, inputs[step], 64);
    _tile_loadd(6, grads[step], 64);
    _tile_dpbf16ps(0, 4, 6);
    if (Wide) {
      _tile_loadd(7, grads[step] + kAmxSide, 64);
      _tile_dpbf16ps(1, 4, 7);
    }
    if (Tall) {
      _tile_loadd(5, inputs[step] + kAmxSide, 64);
      _tile_dpbf16ps(2, 5, 6);
      if (Wide) _tile_dpbf16ps(3, 5, 7);
    }
  }
  VX_AMX_SUMS(_tile_stored);
  VX_AMX_FENCE();
}

// As `dot_gradient`, between `enter_amx` and `leave_amx`. The channels are a multiple of 16.
VX_AMX inline void amx_gradient(const MicroKernels<float>& set, const BFloat16* in, int64_t stride,
                                const Pair* pairs, int64_t channels, int64_t listed,
                                const BFloat16* grad, float* sums, Prefetcher& ahead) {
  constexpr int kBlock = 2 * kAmxSide;
  constexpr decltype(&amx_block<true, true>) kBlocks[2][2] = {
      {amx_block<false, false>, amx_block<false, true>},
      {amx_block<true, false>, amx_block<true, true>}};
  const PairedRows rows(in, stride, pairs, listed, grad, set.width);
  AmxOperand inputs, grads[kMaxWidth / kBlock];
  for (int64_t top = 0; top < channels; top += kBlock) {
    for (int64_t left = 0; left < set.width; left += kBlock) {
      kBlocks[channels - top > kAmxSide][set.width - left > kAmxSide](
          rows, top, left, inputs, grads[left / kBlock], sums, set.width, ahead);
    }
  }
}
#endif

}  // namespace vx::cpu::conv

// Searches a window of sorted keys, held in two registers, for a vector of targets at once.
#pragma once

#include <voxelops/cpu/isa.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace vx::cpu::maps {

// One line of the kernel for consecutive sites. A key counts from `base`, and a site from
// `site_base`, both modulo 2^32.
struct Window {
  const int32_t *keys, *rows, *sites;
  int32_t base, site_base;
};

// With `kLanes` sites and twice as many keys:
//   match      writes to `columns[x * kLanes + j]` the row whose key is site j plus x, for each x
//              below `width`. Where there is none it writes -1 if this is the `first` window, and
//              else nothing. It returns the number of keys below the last site, less than all.
//   transpose  moves a square of `kSide` columns and sites to `rows[j] + k`.
template <class Tag>
struct WindowSearch {
  static constexpr int kLanes = 0;
};

constexpr int kMostWindowKeys = 32;

#if defined(__x86_64__)
template <>
struct WindowSearch<IsaTag<Isa::avx2>> {
  static constexpr int kLanes = 8, kSide = 8;

  VX_AVX2 static __m256i load(const int32_t* from) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  }

  VX_AVX2 static __m256i pick(__m256i low, __m256i at, __m256i high) {
    return _mm256_castps_si256(
        _mm256_blendv_ps(_mm256_castsi256_ps(_mm256_permutevar8x32_epi32(low, at)),
                         _mm256_castsi256_ps(_mm256_permutevar8x32_epi32(high, at)),
                         _mm256_castsi256_ps(_mm256_slli_epi32(at, 28))));
  }

  VX_AVX2 static int match(const Window& window, int width, bool first, int32_t* columns) {
    const __m256i base = _mm256_set1_epi32(window.base), none = _mm256_set1_epi32(-1);
    const __m256i low = _mm256_sub_epi32(load(window.keys), base);
    const __m256i high = _mm256_sub_epi32(load(window.keys + 8), base);
    const __m256i low_rows = load(window.rows), high_rows = load(window.rows + 8);
    __m256i target = _mm256_sub_epi32(load(window.sites), _mm256_set1_epi32(window.site_base));
    __m256i at = _mm256_setzero_si256();
    VX_UNROLL
    for (int step = 8; step > 0; step /= 2) {
      const __m256i probe = pick(low, _mm256_add_epi32(at, _mm256_set1_epi32(step - 1)), high);
      const __m256i below = _mm256_cmpgt_epi32(target, probe);
      at = _mm256_add_epi32(at, _mm256_and_si256(below, _mm256_set1_epi32(step)));
    }
    const int passed = _mm256_extract_epi32(at, 7);
    for (int x = 0; x < width; ++x, columns += 8, target = _mm256_sub_epi32(target, none)) {
      const __m256i hit = _mm256_cmpeq_epi32(pick(low, at, high), target);
      _mm256_storeu_si256(
          reinterpret_cast<__m256i*>(columns),
          _mm256_blendv_epi8(first ? none : load(columns), pick(low_rows, at, high_rows), hit));
      at = _mm256_sub_epi32(at, hit);
    }
    return passed;
  }

  VX_AVX2 static void transpose(const int32_t* columns, int stride, int32_t* const* rows,
                                int64_t k) {
    VX_UNROLL
    for (int j = 0; j < 8; j += 4) {
      __m256i in[4];
      VX_UNROLL
      for (int c = 0; c < 4; ++c) {
        in[c] =
            _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(columns + (c + 4) * stride + j),
                                reinterpret_cast<const __m128i*>(columns + c * stride + j));
      }
      const __m256i a = _mm256_unpacklo_epi32(in[0], in[1]),
                    b = _mm256_unpacklo_epi32(in[2], in[3]);
      const __m256i c = _mm256_unpackhi_epi32(in[0], in[1]),
                    d = _mm256_unpackhi_epi32(in[2], in[3]);
      const __m256i out[4] = {_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b),
                              _mm256_unpacklo_epi64(c, d), _mm256_unpackhi_epi64(c, d)};
      VX_UNROLL
      for (int r = 0; r < 4; ++r) {
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(rows[j + r] + k), out[r]);
      }
    }
  }
};

template <>
struct WindowSearch<IsaTag<Isa::avx512>> : WindowSearch<IsaTag<Isa::avx2>> {
  static constexpr int kLanes = 16;

  VX_AVX512 static int match(const Window& window, int width, bool first, int32_t* columns) {
    const __m512i base = _mm512_set1_epi32(window.base), none = _mm512_set1_epi32(-1);
    const __m512i low = _mm512_sub_epi32(_mm512_loadu_si512(window.keys), base);
    const __m512i high = _mm512_sub_epi32(_mm512_loadu_si512(window.keys + 16), base);
    const __m512i low_rows = _mm512_loadu_si512(window.rows);
    const __m512i high_rows = _mm512_loadu_si512(window.rows + 16);
    __m512i target =
        _mm512_sub_epi32(_mm512_loadu_si512(window.sites), _mm512_set1_epi32(window.site_base));
    __m512i at = _mm512_setzero_si512();
    VX_UNROLL
    for (int step = 16; step > 0; step /= 2) {
      const __m512i probe =
          _mm512_permutex2var_epi32(low, _mm512_add_epi32(at, _mm512_set1_epi32(step - 1)), high);
      at = _mm512_mask_add_epi32(at, _mm512_cmplt_epi32_mask(probe, target), at,
                                 _mm512_set1_epi32(step));
    }
    const int passed = __v16si(at)[15];
    for (int x = 0; x < width; ++x, columns += 16, target = _mm512_sub_epi32(target, none)) {
      const __mmask16 hit =
          _mm512_cmpeq_epi32_mask(_mm512_permutex2var_epi32(low, at, high), target);
      _mm512_storeu_si512(
          columns, _mm512_mask_blend_epi32(hit, first ? none : _mm512_loadu_si512(columns),
                                           _mm512_permutex2var_epi32(low_rows, at, high_rows)));
      at = _mm512_mask_sub_epi32(at, hit, at, none);
    }
    return passed;
  }
};
#elif defined(__aarch64__)
template <>
struct WindowSearch<IsaTag<Isa::baseline>> {
  static constexpr int kLanes = 4, kSide = 4;
  // A position is the numbers of its four bytes, which is what a table lookup takes.
  static constexpr int32_t kFirst = 0x03020100, kNext = 0x04040404, kWrap = 0x1f1f1f1f;

  static int32x4_t pick(int32x4_t low, int32x4_t at, int32x4_t high) {
    const uint8x16x2_t table = {{vreinterpretq_u8_s32(low), vreinterpretq_u8_s32(high)}};
    return vreinterpretq_s32_u8(vqtbl2q_u8(table, vreinterpretq_u8_s32(at)));
  }

  static int32x4_t load(const int32_t* from, int32_t base) {
    return vreinterpretq_s32_u32(
        vsubq_u32(vreinterpretq_u32_s32(vld1q_s32(from)), vdupq_n_u32(uint32_t(base))));
  }

  static int match(const Window& window, int width, bool first, int32_t* columns) {
    const int32x4_t low = load(window.keys, window.base), high = load(window.keys + 4, window.base);
    const int32x4_t low_rows = vld1q_s32(window.rows), high_rows = vld1q_s32(window.rows + 4);
    int32x4_t target = load(window.sites, window.site_base), at = vdupq_n_s32(kFirst);
    VX_UNROLL
    for (int step = 4; step > 0; step /= 2) {
      const int32x4_t probe = pick(low, vaddq_s32(at, vdupq_n_s32((step - 1) * kNext)), high);
      at = vbslq_s32(vcltq_s32(probe, target), vaddq_s32(at, vdupq_n_s32(step * kNext)), at);
    }
    const int passed = (vgetq_lane_s32(at, 3) & 0xff) / 4;
    for (int x = 0; x < width; ++x, columns += 4, target = vaddq_s32(target, vdupq_n_s32(1))) {
      const uint32x4_t hit = vceqq_s32(pick(low, at, high), target);
      vst1q_s32(columns, vbslq_s32(hit, pick(low_rows, at, high_rows),
                                   first ? vdupq_n_s32(-1) : vld1q_s32(columns)));
      at = vbslq_s32(hit, vandq_s32(vaddq_s32(at, vdupq_n_s32(kNext)), vdupq_n_s32(kWrap)), at);
    }
    return passed;
  }

  static void transpose(const int32_t* columns, int, int32_t* const* rows, int64_t k) {
    const int32x4x4_t square = vld4q_s32(columns);
    for (int j = 0; j < 4; ++j) vst1q_s32(rows[j] + k, square.val[j]);
  }
};
#endif

}  // namespace vx::cpu::maps

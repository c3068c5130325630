// Stream compaction in vector code: a condition becomes a bit mask, and a mask a list of positions.
#pragma once

#include <voxelops/cpu/runtime.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace vx::cpu {

// A list needs room for this many entries past its end.
constexpr int kListSlack = 16;

struct BitTables {
  uint32_t single[32] = {};
  uint8_t positions[256][8] = {}, counts[256] = {};

  constexpr BitTables() {
    for (int bit = 0; bit < 32; ++bit) single[bit] = uint32_t(1) << bit;
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) positions[byte][counts[byte]++] = uint8_t(bit);
      }
    }
  }
};
inline constexpr BitTables kBitTables;

// Bit j is set if flags[j] is -1, and not if it is 0.
template <int N, class Tag>
uint32_t flag_bits(Tag, const int32_t* flags) {
  uint32_t mask = 0;
#pragma GCC unroll 1
  for (int j = 0; j < N; ++j) mask |= kBitTables.single[j] & uint32_t(flags[j]);
  return mask;
}

// Appends `base + j` for each bit j of the mask, and returns the list's new end.
template <class Tag>
int32_t* list_bits(Tag, uint32_t mask, int32_t base, int32_t* list) {
  VX_UNROLL
  for (int shift = 0; shift < 32; shift += 8) {
    const uint8_t byte = uint8_t(mask >> shift);
    uint8_t positions[8];
    memcpy(positions, kBitTables.positions[byte], 8);
    _Pragma("omp simd") for (int j = 0; j < 8; ++j) list[j] = base + shift + positions[j];
    list += kBitTables.counts[byte];
  }
  return list;
}

// Lists `values[j] + add` for each bit j of the mask, and returns their number.
template <class Tag, class T>
int compress(Tag, uint32_t mask, const T* values, T add, T* list) {
  int count = 0;
  VX_UNROLL
  for (int j = 0; j < 32; ++j) {
    list[count] = values[j] + add;
    count += mask >> j & 1;
  }
  return count;
}

#ifdef __x86_64__
template <int N>
VX_AVX2 uint32_t flag_bits(IsaTag<Isa::avx2>, const int32_t* flags) {
  uint32_t mask = 0;
  VX_UNROLL
  for (int j = 0; j < N; j += 8) {
    mask |= uint32_t(_mm256_movemask_ps(_mm256_loadu_ps(reinterpret_cast<const float*>(flags + j))))
            << j;
  }
  return mask;
}

template <int N>
VX_AVX512 uint32_t flag_bits(IsaTag<Isa::avx512>, const int32_t* flags) {
  if constexpr (N < 16) return flag_bits<N>(IsaTag<Isa::avx2>(), flags);
  uint32_t mask = 0;
  VX_UNROLL
  for (int j = 0; j < N; j += 16) {
    mask |= uint32_t(_mm512_movepi32_mask(_mm512_loadu_si512(flags + j))) << j;
  }
  return mask;
}

VX_AVX2 inline int32_t* list_bits(IsaTag<Isa::avx2>, uint32_t mask, int32_t base, int32_t* list) {
  const __m256i bases = _mm256_set1_epi32(base);
  VX_UNROLL
  for (int shift = 0; shift < 32; shift += 8) {
    const uint8_t byte = uint8_t(mask >> shift);
    const __m256i positions = _mm256_cvtepu8_epi32(_mm_loadu_si64(kBitTables.positions[byte]));
    const __m256i first = _mm256_add_epi32(bases, _mm256_set1_epi32(shift));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(list), _mm256_add_epi32(first, positions));
    list += kBitTables.counts[byte];
  }
  return list;
}

VX_AVX512 inline int32_t* list_bits(IsaTag<Isa::avx512>, uint32_t mask, int32_t base,
                                    int32_t* list) {
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  const __m512i low = _mm512_add_epi32(lanes, _mm512_set1_epi32(base));
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(16));
  _mm512_storeu_si512(list, _mm512_mask_compress_epi32(low, __mmask16(mask), low));
  _mm512_storeu_si512(list + __builtin_popcount(mask & 0xffff),
                      _mm512_mask_compress_epi32(high, __mmask16(mask >> 16), high));
  return list + __builtin_popcount(mask);
}

VX_AVX2 inline int compress(IsaTag<Isa::avx2>, uint32_t mask, const uint32_t* values, uint32_t add,
                            uint32_t* list) {
  VX_UNROLL
  for (int shift = 0; shift < 32; shift += 8) {
    const uint8_t byte = uint8_t(mask >> shift);
    const __m256i chosen = _mm256_permutevar8x32_epi32(
        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(values + shift)),
        _mm256_cvtepu8_epi32(_mm_loadu_si64(kBitTables.positions[byte])));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(list),
                        _mm256_add_epi32(chosen, _mm256_set1_epi32(add)));
    list += kBitTables.counts[byte];
  }
  return __builtin_popcount(mask);
}

template <class T>
VX_AVX512 int compress(IsaTag<Isa::avx512>, uint32_t mask, const T* values, T add, T* list) {
  constexpr int kLanes = 64 / sizeof(T);
  VX_UNROLL
  for (int shift = 0; shift < 32; shift += kLanes) {
    const uint32_t own = mask >> shift & ((1 << kLanes) - 1);
    __m512i sums = _mm512_loadu_si512(values + shift);
    if constexpr (sizeof(T) == 4) {
      sums = _mm512_add_epi32(sums, _mm512_set1_epi32(add));
      _mm512_storeu_si512(list, _mm512_mask_compress_epi32(sums, __mmask16(own), sums));
    } else {
      sums = _mm512_add_epi64(sums, _mm512_set1_epi64(add));
      _mm512_storeu_si512(list, _mm512_mask_compress_epi64(sums, __mmask8(own), sums));
    }
    list += __builtin_popcount(own);
  }
  return __builtin_popcount(mask);
}
#endif

// Bit j is `chosen(j)`, for j below N, which is 8, 16 or 32.
template <int N, class Tag, class Chosen>
VX_FN uint32_t mask_of(Tag isa, const Chosen& chosen) {
  alignas(64) int32_t flags[N];
#pragma GCC unroll 1
  for (int j = 0; j < N; ++j) flags[j] = -int32_t(bool(chosen(j)));
  return flag_bits<N>(isa, flags);
}

// Appends each i in [begin, end) that is `chosen(i)`, and returns the list's new end.
template <class Tag, class Chosen>
VX_FN int32_t* list_where(Tag isa, int64_t begin, int64_t end, const Chosen& chosen,
                          int32_t* list) {
  for (; begin + 32 <= end; begin += 32) {
    const uint32_t mask = mask_of<32>(isa, [&](int j) { return chosen(begin + j); });
    list = list_bits(isa, mask, int32_t(begin), list);
  }
  for (; begin < end; ++begin) {
    *list = int32_t(begin);
    list += bool(chosen(begin));
  }
  return list;
}

}  // namespace vx::cpu

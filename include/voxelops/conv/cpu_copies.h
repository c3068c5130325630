// Copies of small matrices that convert or transpose, in vector code.
#pragma once

#include <voxelops/conv/microkernel.h>

namespace vx::cpu::conv {

// Runs `body(row, column)` for every cell. Cells of one row must not depend on each other.
// The `Common` numbers of columns get loops of their own.
template <int... Common, class F>
void for_cells(int64_t rows, int64_t columns, const F& body) {
  simd([=](auto) {
    with_constant<16, Common...>(columns, [&](auto constant) {
      const int64_t width = constant;
      for (int64_t r = 0; r < rows; ++r) {
        _Pragma("omp simd") for (int64_t c = 0; c < width; ++c) body(r, c);
      }
    });
  });
}

template <class From, class To>
void copy_rows(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  for_cells(rows, columns,
            [=](int64_t r, int64_t c) { to[r * to_stride + c] = To(from[r * from_stride + c]); });
}

// A reader gives the word at an address, or `four` words that lie `kUnit` elements apart.
template <class W>
struct Converted {
  static constexpr int kUnit = 1;

  template <class T>
  VX_FN W operator()(const T* from) const {
    return W(*from);
  }
#ifdef __x86_64__
  VX_AVX2 static __m128 four(const float* from) { return _mm_loadu_ps(from); }
  VX_AVX2 static __m128 four(const Half* from) { return _mm_cvtph_ps(_mm_loadu_si64(from)); }
  VX_AVX2 static __m128 four(const BFloat16* from) {
    return _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadu_si64(from)));
  }
#endif
};

// Two bfloat16 channels, `gap` elements apart, in one word. With a `Unit` of 2 they are adjacent.
template <int Unit>
struct Paired {
  static constexpr int kUnit = Unit;
  int64_t gap;

  VX_FN float operator()(const BFloat16* from) const {
    return bit_cast<float>(from[0].bits | uint32_t(from[gap].bits) << 16);
  }
#ifdef __x86_64__
  VX_AVX2 __m128 four(const BFloat16* from) const {
    if (Unit == 2) return _mm_loadu_ps(reinterpret_cast<const float*>(from));
    return _mm_castsi128_ps(_mm_unpacklo_epi16(_mm_loadu_si64(from), _mm_loadu_si64(from + gap)));
  }
#endif
};

// `PerWord` int8 channels, `gap` elements apart, in one word. With that `Unit` they are adjacent.
template <int PerWord, int Unit>
struct Lanes {
  static constexpr int kUnit = Unit, kBits = 32 / PerWord;
  int64_t gap;

  VX_FN int32_t operator()(const int8_t* from) const {
    uint32_t word = 0;
    for (int i = 0; i < PerWord; ++i) {
      word |= (uint32_t(from[i * gap]) & (UINT32_MAX >> (32 - kBits))) << (i * kBits);
    }
    return int32_t(word);
  }
#ifdef __x86_64__
  VX_AVX2 __m128 four(const int8_t* from) const {
    if (PerWord == 1) return _mm_castsi128_ps(_mm_cvtepi8_epi32(bytes_at(from)));
    if (Unit == 4) return _mm_loadu_ps(reinterpret_cast<const float*>(from));
    const __m128i pairs = Unit == 2 ? _mm_loadu_si64(from) : pairs_at(from);
    return _mm_castsi128_ps(PerWord == 2 ? _mm_cvtepi8_epi16(pairs)
                                         : _mm_unpacklo_epi16(pairs, pairs_at(from + 2 * gap)));
  }
  // GCC has a sound `_mm_loadu_si32` only from 11.3.
  VX_AVX2 static __m128i bytes_at(const int8_t* from) {
    int32_t word;
    memcpy(&word, from, sizeof(word));
    return _mm_cvtsi32_si128(word);
  }
  VX_AVX2 __m128i pairs_at(const int8_t* from) const {
    return _mm_unpacklo_epi8(bytes_at(from), bytes_at(from + gap));
  }
#endif
};

#ifdef __x86_64__
// Stores a vector of words as they are, or rounds its floats as `BFloat16` does.
template <class To, class Vector>
VX_FN void store_words(To* to, const Vector& words) {
  if constexpr (sizeof(To) == 4) {
    memcpy(to, &words, sizeof(words));
  } else {
    typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
    typedef uint16_t Halves __attribute__((vector_size(sizeof(Vector) / 2)));
    const Bits bits = Bits(words), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    const Halves halves =
        __builtin_convertvector(words != words ? Bits{} + 0x7fc0 : rounded, Halves);
    memcpy(to, &halves, sizeof(halves));
  }
}

// Each 128-bit lane transposes four rows by four columns. There are at least as many rows as a
// vector has words, and 4 columns, so a last block can overlap the one before it.
template <class Reader, class From, class To>
VX_AVX2 void transpose_by_8(Reader read, const From* from, int64_t from_stride, To* to,
                            int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t top = 0; top < rows; top += 8) {
    for (int64_t left = 0; left < columns; left += 4) {
      const int64_t row = lesser(top, rows - 8), column = lesser(left, columns - 4);
      __m256 lines[4];
      VX_UNROLL
      for (int r = 0; r < 4; ++r) {
        const From* line = from + (row + r) * from_stride + column * Reader::kUnit;
        lines[r] = _mm256_set_m128(read.four(line + 4 * from_stride), read.four(line));
      }
      const __m256 a = _mm256_unpacklo_ps(lines[0], lines[1]);
      const __m256 b = _mm256_unpacklo_ps(lines[2], lines[3]);
      const __m256 c = _mm256_unpackhi_ps(lines[0], lines[1]);
      const __m256 d = _mm256_unpackhi_ps(lines[2], lines[3]);
      To* corner = to + column * to_stride + row;
      store_words(corner, _mm256_shuffle_ps(a, b, 0x44));
      store_words(corner + to_stride, _mm256_shuffle_ps(a, b, 0xee));
      store_words(corner + 2 * to_stride, _mm256_shuffle_ps(c, d, 0x44));
      store_words(corner + 3 * to_stride, _mm256_shuffle_ps(c, d, 0xee));
    }
  }
}

template <class To>
VX_AVX512 VX_FN void transpose_lanes(__m512 w, __m512 x, __m512 y, __m512 z, To* to,
                                     int64_t stride) {
  const __m512 a = _mm512_shuffle_ps(w, x, 0x44), b = _mm512_shuffle_ps(y, z, 0x44);
  const __m512 c = _mm512_shuffle_ps(w, x, 0xee), d = _mm512_shuffle_ps(y, z, 0xee);
  store_words(to, _mm512_shuffle_ps(a, b, 0x88));
  store_words(to + stride, _mm512_shuffle_ps(a, b, 0xdd));
  store_words(to + 2 * stride, _mm512_shuffle_ps(c, d, 0x88));
  store_words(to + 3 * stride, _mm512_shuffle_ps(c, d, 0xdd));
}

template <class Reader, class From, class To>
VX_AVX512 void transpose_by_16(Reader read, const From* from, int64_t from_stride, To* to,
                               int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t top = 0; top < rows; top += 16) {
    for (int64_t left = 0; left < columns; left += 4) {
      const int64_t row = lesser(top, rows - 16), column = lesser(left, columns - 4);
      __m512 lines[4];
      VX_UNROLL
      for (int r = 0; r < 4; ++r) {
        const From* line = from + (row + r) * from_stride + column * Reader::kUnit;
        lines[r] = _mm512_castps128_ps512(read.four(line));
        lines[r] = _mm512_insertf32x4(lines[r], read.four(line + 4 * from_stride), 1);
        lines[r] = _mm512_insertf32x4(lines[r], read.four(line + 8 * from_stride), 2);
        lines[r] = _mm512_insertf32x4(lines[r], read.four(line + 12 * from_stride), 3);
      }
      transpose_lanes(lines[0], lines[1], lines[2], lines[3], to + column * to_stride + row,
                      to_stride);
    }
  }
}
#endif

// to[c][r] = read(from[r][c])
template <class Reader, class From, class To>
void transpose(Reader read, const From* from, int64_t from_stride, To* to, int64_t to_stride,
               int64_t rows, int64_t columns) {
#ifdef __x86_64__
  if constexpr (sizeof(To) == 4 || std::is_same_v<To, BFloat16>) {
    if (active_isa >= Isa::avx512 && rows >= 16 && columns >= 4) {
      return transpose_by_16(read, from, from_stride, to, to_stride, rows, columns);
    }
    if (active_isa >= Isa::avx2 && rows >= 8 && columns >= 4) {
      return transpose_by_8(read, from, from_stride, to, to_stride, rows, columns);
    }
  }
#endif
  for (int64_t c = 0; c < columns; ++c) {
#pragma GCC unroll 4
    for (int64_t r = 0; r < rows; ++r) {
      to[c * to_stride + r] = To(read(from + r * from_stride + c * Reader::kUnit));
    }
  }
}

}  // namespace vx::cpu::conv

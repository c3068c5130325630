// The operands of the CPU's micro-kernels.
#pragma once

#include <voxelops/conv/matrices.h>
#include <voxelops/conv/microkernel.h>

namespace vx::cpu::conv {

template <class T>
const Wide<T>* widened(Context& ctx, In<T> values) {
  if constexpr (std::is_same_v<T, Wide<T>>) {
    return values;
  } else {
    float* wide = ctx.scratch<float>(values.numel());
    for_each(ctx, values.numel(), [=](int64_t i) { wide[i] = float(values[i]); });
    return wide;
  }
}

// The output channels of each group, cut into panels as wide as the micro-kernels.
template <class W>
struct Panels {
  MicroKernels<W> kernels;
  int64_t volume, depth, columns, width, per_group, count;

  // With `paired`, a step along the depth covers two bfloat16 channels.
  Panels(const std::vector<MicroKernels<W>>& choices, const Matrices& matrices, bool paired = false)
      : kernels(best_width(choices, matrices.columns)),
        volume(matrices.volume),
        depth(matrices.depth >> paired),
        columns(matrices.columns),
        width(kernels.width),
        per_group(ceil_div(columns, width)),
        count(matrices.groups * per_group) {}

  int64_t group(int64_t panel) const { return panel / per_group; }
  int64_t first(int64_t panel) const { return panel % per_group * width; }
  int64_t channel(int64_t panel) const { return group(panel) * columns + first(panel); }
  int64_t used(int64_t panel) const { return lesser(width, columns - first(panel)); }
  // Packed weights are [panel][offset][input channel][column]. A spare cache line after each
  // matrix keeps the offsets of one channel out of each other's cache set.
  int64_t matrix_size() const { return depth * width + 16; }
  int64_t at(int64_t panel, int64_t k) const { return (panel * volume + k) * matrix_size(); }
  int64_t size() const { return at(count, 0); }
};

template <class From, class To>
void copy_rows(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
  simd([=](auto) {
    with_constant<16>(columns, [&](auto columns) {
      for (int64_t r = 0; r < rows; ++r) {
        const From* __restrict source = from + r * from_stride;
        To* __restrict target = to + r * to_stride;
        for (int64_t c = 0; c < columns; ++c) target[c] = To(source[c]);
      }
    });
  });
}

#ifdef __x86_64__
VX_AVX2 inline void transpose_8x8(const float* from, int64_t from_stride, float* to,
                                  int64_t to_stride) {
  VX_UNROLL
  for (int half = 0; half < 8; half += 4) {
    __m256 rows[4];
    VX_UNROLL
    for (int r = 0; r < 4; ++r) {
      const float* row = from + r * from_stride + half;
      rows[r] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(row)),
                                     _mm_loadu_ps(row + 4 * from_stride), 1);
    }
    const __m256 a = _mm256_unpacklo_ps(rows[0], rows[1]), b = _mm256_unpacklo_ps(rows[2], rows[3]);
    const __m256 c = _mm256_unpackhi_ps(rows[0], rows[1]), d = _mm256_unpackhi_ps(rows[2], rows[3]);
    _mm256_storeu_ps(to + half * to_stride, _mm256_shuffle_ps(a, b, 0x44));
    _mm256_storeu_ps(to + (half + 1) * to_stride, _mm256_shuffle_ps(a, b, 0xee));
    _mm256_storeu_ps(to + (half + 2) * to_stride, _mm256_shuffle_ps(c, d, 0x44));
    _mm256_storeu_ps(to + (half + 3) * to_stride, _mm256_shuffle_ps(c, d, 0xee));
  }
}

// Both sides are at least 8 long, so a last block can overlap the one before it.
VX_AVX2 inline void transpose_blocks(const float* from, int64_t from_stride, float* to,
                                     int64_t to_stride, int64_t rows, int64_t columns) {
  for (int64_t c = 0; c < columns; c += 8) {
    for (int64_t r = 0; r < rows; r += 8) {
      const int64_t row = lesser(r, rows - 8), column = lesser(c, columns - 8);
      transpose_8x8(from + row * from_stride + column, from_stride, to + column * to_stride + row,
                    to_stride);
    }
  }
}
#endif

// to[c][r] = from[r][c]
template <class From, class To>
void transpose(const From* from, int64_t from_stride, To* to, int64_t to_stride, int64_t rows,
               int64_t columns) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, float>) {
    if (active_isa >= Isa::avx2 && rows >= 8 && columns >= 8) {
      return transpose_blocks(from, from_stride, to, to_stride, rows, columns);
    }
  }
#endif
  for (int64_t c = 0; c < columns; ++c) {
#pragma GCC unroll 4
    for (int64_t r = 0; r < rows; ++r) to[c * to_stride + r] = To(from[r * from_stride + c]);
  }
}

}  // namespace vx::cpu::conv

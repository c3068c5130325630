// A warp's share of a matrix product whose operands are in shared memory.
#pragma once

#include <voxelops/cuda/ptx.h>

namespace vx::cuda::gemm {

// What a thread moves in one copy.
template <class T>
struct alignas(16) Chunk {
  static constexpr int kSize = 16 / sizeof(T);
  T values[kSize];
};

template <class T>
using Sum = std::conditional_t<std::is_same_v<T, int8_t>, int32_t, Wide<T>>;

// The byte offsets of a matrix in shared memory, which lies in panels of `Width` chunks. Each
// line's chunks are permuted, so that the same chunk of eight lines lies in eight groups of banks.
//
// A thread computes its `own` place once, and moves on from it by lines and chunks that share no
// bit with its own.
template <int Lines, int Width>
struct Tile {
  static constexpr int kLines = Lines, kWidth = Width;

  VX_FN static constexpr uint32_t at(uint32_t line, uint32_t chunk) {
    return 16 * ((chunk / Width * Lines + line) * Width + (chunk ^ line / (8 / Width)) % Width);
  }

  template <class T>
  VX_FN static uint32_t value_at(uint32_t line, uint32_t index) {
    return at(line, index / Chunk<T>::kSize) + index % Chunk<T>::kSize * sizeof(T);
  }

  template <int Down, int Right, bool Transposed = false>
  __device__ __forceinline__ static void load(uint32_t (&words)[4], uint32_t own) {
    static_assert(Down % 8 == 0);
    ptx::load_matrices<at(Down, Right / Width * Width), Transposed>(words,
                                                                    own ^ at(0, Right % Width));
  }

  // `right` counts values of type T.
  template <class T>
  __device__ __forceinline__ static T value(const char* shared, uint32_t own, uint32_t down,
                                            uint32_t right) {
    const uint32_t byte = right * sizeof(T), chunk = byte / 16;
    const char* near = shared + (own ^ at(down % 8, chunk % Width));
    return *reinterpret_cast<const T*>(near + at(down / 8 * 8, chunk / Width * Width) + byte % 16);
  }
};

template <int Count>
__device__ __forceinline__ void round_to_tf32(uint32_t (&words)[Count][4]) {
  VX_UNROLL
  for (int i = 0; i < 4 * Count; ++i) words[i / 4][i % 4] = ptx::round_to_tf32(words[i / 4][i % 4]);
}

// Sixteen rows times `Pieces` eights of columns, on the tensor cores. The caller has rounded `b`.
template <class T, int Pieces>
__device__ __forceinline__ void multiply(Sum<T> (&sums)[Pieces][4], const uint32_t (&given)[4],
                                         const uint32_t (&b)[Pieces / 2][4]) {
  uint32_t a[1][4] = {{given[0], given[1], given[2], given[3]}};
  if constexpr (std::is_same_v<T, float>) round_to_tf32(a);
  VX_UNROLL
  for (int j = 0; j < Pieces; ++j) {
    ptx::multiply<T>(sums[j], a[0], {b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]});
  }
}

// The products below use multiply-adds, and keep their sums where `ptx::multiply` does.

template <class T>
__device__ __forceinline__ void fuse(Wide<T>& sum, T a, T b) {
  sum = std::fma(Wide<T>(a), Wide<T>(b), sum);
}

// A step whose lines are rows of A and columns of B. Two bits say which `halves` of the rows count.
template <class T, class Lines, int Pieces>
__device__ __forceinline__ void multiply_rows(Wide<T> (&sums)[2][Pieces][4], const char* shared,
                                              uint32_t a_from, uint32_t b_from, uint32_t halves) {
  using C = Chunk<T>;
  constexpr int kColumns = lesser(2 * Pieces, 8);
  VX_ROLLED
  for (int q = 0; q < Lines::kWidth; ++q) {
    VX_UNROLL
    for (int left = 0; left < 2 * Pieces; left += kColumns) {
      C b[kColumns];
      VX_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        b[c] = Lines::template value<C>(shared, b_from ^ 16 * q, (left + c) / 2 * 8 + c % 2, 0);
      }
      VX_UNROLL
      for (int half = 0; half < 2; ++half) {
        if (!(halves >> half & 1)) continue;
        VX_UNROLL
        for (int r = 0; r < 2; ++r) {
          const C a = Lines::template value<C>(shared, a_from ^ 16 * q, 16 * half + 8 * r, 0);
          VX_UNROLL
          for (int i = 0; i < kColumns * C::kSize; ++i) {
            const int c = i % kColumns, d = i / kColumns;
            fuse(sums[half][(left + c) / 2][2 * r + c % 2], a.values[d], b[c].values[d]);
          }
        }
      }
    }
  }
}

// A step whose lines are depths.
template <class T, class Lines, int Down, int Pieces>
__device__ __forceinline__ void multiply_pairs(Wide<T> (&sums)[Down][Pieces][4], const char* shared,
                                               uint32_t a_from, uint32_t b_from) {
  struct alignas(2 * sizeof(T)) Two {
    T values[2];
  };
  // Unrolled lines have constant permutations, which is worth their code unless the tile is huge.
  constexpr int kUnrolled = Down * Pieces > 8 ? 1 : 8;
  VX_ROLLED
  for (int first = 0; first < Lines::kLines; first += kUnrolled) {
    const uint32_t near = Lines::at(first % 8, 0), far = Lines::at(first / 8 * 8, 0);
    const uint32_t a_line = (a_from ^ near) + far, b_line = (b_from ^ near) + far;
    VX_UNROLL
    for (int d = 0; d < kUnrolled; ++d) {
      VX_UNROLL
      for (int r = 0; r < 2 * Down; ++r) {
        const T a = Lines::template value<T>(shared, a_line, d, 8 * r);
        VX_UNROLL
        for (int j = 0; j < Pieces; ++j) {
          const Two b = Lines::template value<Two>(shared, b_line, d, 4 * j);
          fuse(sums[r / 2][j][r % 2 * 2], a, b.values[0]);
          fuse(sums[r / 2][j][r % 2 * 2 + 1], a, b.values[1]);
        }
      }
    }
  }
}

}  // namespace vx::cuda::gemm

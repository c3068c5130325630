// The host stand-in for nvcuda::wmma. A fragment's layout is opaque on a GPU, so a kernel may only
// treat its elements alike; here an operand is the whole tile, and a lane sums eight outputs.
#pragma once

#include <fibers.h>
#include <voxelops/core/half.h>

#include <cstdlib>

namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };
namespace precision {
struct tf32;
}

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
  static_assert((M == 16 && N == 16 && K == (std::is_same_v<T, precision::tf32> ? 8 : 16)) ||
                std::is_same_v<Use, accumulator>);
  // What this lane's outputs need: one row of A, or eight columns of B.
  static constexpr int num_elements =
      std::is_same_v<Use, accumulator> ? 8 : (std::is_same_v<Use, matrix_a> ? K : 8 * K);
  float x[num_elements];
};

inline int lane_row() { return emulation::grid.thread_index.x % 32 / 2; }
inline int lane_column() { return emulation::grid.thread_index.x % 2 * 8; }

// The documented demands: a 256-bit aligned pointer, and a stride that is a multiple of 16 bytes.
template <class T>
void require_alignment(const T* tile, unsigned stride) {
  if (reinterpret_cast<uintptr_t>(tile) % 32 || stride * sizeof(T) % 16) abort();
}

inline float __float_to_tf32(float value) {
  const uint32_t word = vx::bit_cast<uint32_t>(value);
  return std::isfinite(value) ? vx::bit_cast<float>((word + 0x1000) & ~0x1fffu) : value;
}

template <int K>
void fill_fragment(fragment<accumulator, 16, 16, K, float>& sums, float value) {
  std::fill_n(sums.x, 8, value);
}

template <class Use, int K, class P, class Layout, class T>
void load_matrix_sync(fragment<Use, 16, 16, K, P, Layout>& operand, const T* tile,
                      unsigned stride) {
  require_alignment(tile, stride);
  const auto at = [=](int row, int column) {
    return float(
        tile[std::is_same_v<Layout, row_major> ? row * stride + column : column * stride + row]);
  };
  for (int i = 0; i < operand.num_elements; ++i) {
    operand.x[i] =
        std::is_same_v<Use, matrix_a> ? at(lane_row(), i) : at(i / 8, lane_column() + i % 8);
  }
}

template <int K, class A, class B>
void mma_sync(fragment<accumulator, 16, 16, K, float>& out, const A& a, const B& b,
              const fragment<accumulator, 16, 16, K, float>& in) {
  auto sums = in;
  for (int k = 0; k < K; ++k) {
    for (int j = 0; j < 8; ++j) sums.x[j] += a.x[k] * b.x[k * 8 + j];
  }
  out = sums;
}

template <int K>
void store_matrix_sync(float* tile, const fragment<accumulator, 16, 16, K, float>& sums,
                       unsigned stride, layout_t) {
  require_alignment(tile, stride);
  std::copy_n(sums.x, 8, tile + lane_row() * stride + lane_column());
}

}  // namespace nvcuda::wmma

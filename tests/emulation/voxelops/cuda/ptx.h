// The host stand-in for include/voxelops/cuda/ptx.h. Which lane holds which element is written
// here as CUTLASS's traits give it for each instruction, apart from how our kernels think of it.
#pragma once

#include <voxelops/cuda/runtime.h>

#include <cstdlib>

#define VX_ROLLED

namespace vx::cuda::ptx {

template <class T>
constexpr bool kTensorType = sizeof(T) <= 4;

struct Copies {
  struct Copy {
    void* to;
    const void* from;
    int64_t group;
  };
  std::vector<Copy> open;
  int64_t groups = 0;
};

inline Copies& own_copies() {
  static thread_local std::vector<Copies> copies(1024);
  return copies[threadIdx.x];
}

inline void require_aligned(const void* pointer) {
  if (reinterpret_cast<uintptr_t>(pointer) % 16) abort();
}

// The target is poison from now until the wait. So a missing wait fails, and so does a copy into
// memory that another thread has yet to read.
inline void copy_async(void* to, const void* from, bool present) {
  require_aligned(to);
  require_aligned(from);
  memset(to, 0xff, 16);
  Copies& copies = own_copies();
  copies.open.push_back({to, present ? from : nullptr, copies.groups});
  emulation::counts.copied_bytes += present ? 16 : 0;
}

inline void commit_copies() { ++own_copies().groups; }

template <int Pending>
void await_copies() {
  Copies& copies = own_copies();
  auto copy = copies.open.begin();
  for (; copy != copies.open.end() && copy->group < copies.groups - Pending; ++copy) {
    copy->from ? memcpy(copy->to, copy->from, 16) : memset(copy->to, 0, 16);
  }
  copies.open.erase(copies.open.begin(), copy);
}

// A read, so that AddressSanitizer checks the address.
inline void prefetch(const void* global) { (void)*static_cast<const volatile char*>(global); }

template <bool Transposed>
void load_matrices(uint32_t (&words)[4], const void* row) {
  require_aligned(row);
  const uint64_t* rows = emulation::grid.exchange(reinterpret_cast<uintptr_t>(row));
  const int quad = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const auto at = [&](int r, int c) -> uint32_t {
      return reinterpret_cast<const uint16_t*>(rows[8 * matrix + r])[c];
    };
    words[matrix] = Transposed ? at(2 * member, quad) | at(2 * member + 1, quad) << 16
                               : at(quad, 2 * member) | at(quad, 2 * member + 1) << 16;
  }
}

inline uint32_t round_to_tf32(uint32_t word) {
  return std::isfinite(bit_cast<float>(word)) ? (word + 0x1000) & ~0x1fffu : word;
}

// Value v of lane 4g + t, as row + 16 * depth in A and as column + 8 * depth in B.
template <class T>
constexpr int place_in_a(int t, int g, int v) {
  if (sizeof(T) == 4) return 16 * t + g + 8 * (v % 2) + 64 * (v / 2);
  if (sizeof(T) == 2) return 32 * t + g + 16 * (v % 2) + 8 * (v / 2 % 2) + 128 * (v / 4);
  return 64 * t + g + 16 * (v % 4) + 8 * (v / 4 % 2) + 256 * (v / 8);
}

template <class T>
constexpr int place_in_b(int t, int g, int v) {
  if (sizeof(T) == 4) return 8 * t + g + 32 * v;
  if (sizeof(T) == 2) return 16 * t + g + 8 * (v % 2) + 64 * (v / 2);
  return 32 * t + g + 8 * (v % 4) + 128 * (v / 4);
}

template <class T, class Sum>
Sum value_of(const uint32_t* words, int v) {
  if constexpr (std::is_same_v<T, float>) return bit_cast<float>(words[v] & ~0x1fffu);
  return Sum(reinterpret_cast<const T*>(words)[v]);
}

// The lanes lay their operands out as whole matrices, and the last to do so multiplies them.
template <class T, class Sum, int Down, int Across>
void multiply(Sum (&sums)[Down][Across][4], const uint32_t (&a)[Down][4],
              const uint32_t (&b)[Across][2]) {
  constexpr int kDepth = 32 / sizeof(T), kRows = 16 * Down, kColumns = 8 * Across;
  struct Warp {
    Sum a[kRows][kDepth], b[kDepth][kColumns], products[kRows][kColumns];
    int laid;
  };
  static thread_local std::vector<Warp> warps(32);
  Warp& warp = warps[threadIdx.x / 32];
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < Down; ++i) {
    VX_UNROLL
    for (int v = 0; v < kDepth / 2; ++v) {
      const int place = place_in_a<T>(t, g, v);
      warp.a[16 * i + place % 16][place / 16] = value_of<T, Sum>(a[i], v);
    }
  }
  for (int j = 0; j < Across; ++j) {
    VX_UNROLL
    for (int v = 0; v < kDepth / 4; ++v) {
      const int place = place_in_b<T>(t, g, v);
      warp.b[place / 8][8 * j + place % 8] = value_of<T, Sum>(b[j], v);
    }
  }
  if (++warp.laid == 32) {
    warp.laid = 0;
    emulation::counts.tensor_products += kRows * kColumns * kDepth;
    for (int row = 0; row < kRows; ++row) {
      Sum line[kColumns] = {};
      for (int k = 0; k < kDepth; ++k) {
        for (int column = 0; column < kColumns; ++column) {
          line[column] += warp.a[row][k] * warp.b[k][column];
        }
      }
      std::copy_n(line, kColumns, warp.products[row]);
    }
  }
  __syncwarp();
  for (int i = 0; i < Down; ++i) {
    for (int j = 0; j < Across; ++j) {
      for (int v = 0; v < 4; ++v) {
        sums[i][j][v] += warp.products[16 * i + g + 8 * (v / 2)][8 * j + 2 * t + v % 2];
      }
    }
  }
}

}  // namespace vx::cuda::ptx

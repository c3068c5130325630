// One block's share of a matrix product whose operands are gathered: 64 rows by N columns.
#pragma once

#include <mma.h>
#include <voxelops/cuda/runtime.h>

namespace vx::cuda::gemm {

constexpr int kRows = 64, kThreads = 128;

// What a thread moves in one load.
struct alignas(16) Chunk {
  uint32_t words[4];
};

template <class T>
constexpr int kChunkSize = sizeof(Chunk) / sizeof(T);
// The depth of one step.
template <class T>
constexpr int kDepth = 4 * kChunkSize<T>;

// A matrix in shared memory. A spare chunk on each row spreads a column over the banks.
template <class T, int Rows, int Columns>
struct alignas(32) Tile {
  static constexpr int kRowChunks = Columns / kChunkSize<T>, kStride = Columns + kChunkSize<T>;
  static constexpr int kThreadChunks = Rows * kRowChunks / kThreads;
  Chunk chunks[Rows][kRowChunks + 1];

  __device__ const T* at(int row, int column) const {
    return reinterpret_cast<const T*>(chunks[row]) + column;
  }

  // Reads this thread's chunks. `source(row, column)` gives an aligned address, or null for zeros.
  template <class Source>
  __device__ static void fetch(Chunk* held, const Source& source) {
    VX_UNROLL
    for (int j = 0; j < kThreadChunks; ++j) {
      const int i = j * kThreads + threadIdx.x;
      const T* from = source(i / kRowChunks, i % kRowChunks * kChunkSize<T>);
      held[j] = from ? *reinterpret_cast<const Chunk*>(from) : Chunk{};
    }
  }

  __device__ void put(const Chunk* held) {
    VX_UNROLL
    for (int j = 0; j < kThreadChunks; ++j) {
      const int i = j * kThreads + threadIdx.x;
      chunks[i / kRowChunks][i % kRowChunks] = held[j];
    }
  }
};

// Fused multiply-adds: a thread sums 8 rows by N / 16 columns.
template <class T, int N, bool TransposedA>
struct PlainEngine {
  static constexpr int kColumns = N / 16;
  Wide<T> sums[8][kColumns] = {};

  template <class A, class B>
  __device__ void multiply(const A& a, const B& b) {
    const int row = threadIdx.x / 16 * 8, column = threadIdx.x % 16 * kColumns;
    VX_UNROLL
    for (int d = 0; d < kDepth<T>; ++d) {
      VX_UNROLL
      for (int r = 0; r < 8; ++r) {
        const auto left = Wide<T>(TransposedA ? *a.at(d, row + r) : *a.at(row + r, d));
        VX_UNROLL
        for (int c = 0; c < kColumns; ++c) {
          sums[r][c] = std::fma(left, Wide<T>(*b.at(d, column + c)), sums[r][c]);
        }
      }
    }
  }

  template <class Store>
  __device__ void finish(const Store& store) {
    VX_UNROLL
    for (int r = 0; r < 8; ++r) {
      VX_UNROLL
      for (int c = 0; c < kColumns; ++c) {
        store(threadIdx.x / 16 * 8 + r, threadIdx.x % 16 * kColumns + c, sums[r][c]);
      }
    }
  }
};

namespace wmma = nvcuda::wmma;

// How values of T enter the tensor cores. Turing's take float16 only.
template <class T>
struct Precision {
  static constexpr bool kSupported = std::is_same_v<T, Half>;
  using Type = T;
};

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
template <>
struct Precision<BFloat16> {
  static constexpr bool kSupported = true;
  using Type = BFloat16;
};

template <>
struct Precision<float> {
  static constexpr bool kSupported = true;
  using Type = wmma::precision::tf32;
  __device__ static float round(float value) { return wmma::__float_to_tf32(value); }
};
#endif

// Tensor cores: the four warps form a square, and each sums 32 rows by N / 2 columns in float32.
template <class T, int N, bool TransposedA>
struct TensorEngine {
  static constexpr int kStep = kDepth<T> / 2, kAcross = N / 32;
  template <class Use, class Layout>
  using Operand = wmma::fragment<Use, 16, 16, kStep, typename Precision<T>::Type, Layout>;
  using LayoutA = std::conditional_t<TransposedA, wmma::col_major, wmma::row_major>;
  struct Staging {
    float warps[kThreads / 32][16 * 16];
  };

  wmma::fragment<wmma::accumulator, 16, 16, kStep, float> sums[2][kAcross];
  const int row = threadIdx.x / 64 * 32, column = threadIdx.x / 32 % 2 * (N / 2);

  __device__ TensorEngine() {
    VX_UNROLL
    for (int i = 0; i < 2 * kAcross; ++i) wmma::fill_fragment(sums[i / kAcross][i % kAcross], 0.f);
  }

  template <class Fragment>
  __device__ static void load(Fragment& fragment, const T* from, int stride) {
    wmma::load_matrix_sync(fragment, from, stride);
    if constexpr (std::is_same_v<T, float>) {
      VX_UNROLL
      for (int i = 0; i < fragment.num_elements; ++i)
        fragment.x[i] = Precision<T>::round(fragment.x[i]);
    }
  }

  template <class A, class B>
  __device__ void multiply(const A& a, const B& b) {
    VX_UNROLL
    for (int d = 0; d < kDepth<T>; d += kStep) {
      Operand<wmma::matrix_b, wmma::row_major> right[kAcross];
      VX_UNROLL
      for (int c = 0; c < kAcross; ++c) load(right[c], b.at(d, column + 16 * c), B::kStride);
      VX_UNROLL
      for (int r = 0; r < 2; ++r) {
        Operand<wmma::matrix_a, LayoutA> left;
        load(left, TransposedA ? a.at(d, row + 16 * r) : a.at(row + 16 * r, d), A::kStride);
        VX_UNROLL
        for (int c = 0; c < kAcross; ++c) wmma::mma_sync(sums[r][c], left, right[c], sums[r][c]);
      }
    }
  }

  // A fragment's layout is opaque, so each goes out through shared memory.
  template <class Store>
  __device__ void finish(const Store& store) {
    float* staged = shared<Staging>().warps[threadIdx.x / 32];
    VX_UNROLL
    for (int i = 0; i < 2 * kAcross; ++i) {
      const int r = i / kAcross, c = i % kAcross;
      wmma::store_matrix_sync(staged, sums[r][c], 16, wmma::mem_row_major);
      __syncwarp();
      for (int j = threadIdx.x % 32; j < 16 * 16; j += 32) {
        store(row + 16 * r + j / 16, column + 16 * c + j % 16, staged[j]);
      }
      __syncwarp();
    }
  }
};

// The steps of a product: `parts` for each of `count` stages, less the stages whose flag is 0.
struct Steps {
  const int32_t* flags;
  int64_t flag_stride;
  int count, parts;
  int stage = -1, part = 0;

  __device__ bool next() {
    if (stage >= 0 && ++part < parts) return true;
    part = 0;
    while (++stage < count) {
      if (flags[stage * flag_stride]) return true;
    }
    return false;
  }
};

// Sums A x B over the steps and calls `store(row, column, sum)`. The sources take (stage, part,
// row, column). The next step's loads are in flight while this one multiplies.
template <class T, int N, bool TensorCores, bool TransposedA, class SourceA, class SourceB,
          class Store>
__device__ __forceinline__ void block_product(Steps steps, const SourceA& source_a,
                                              const SourceB& source_b, const Store& store) {
  using A = std::conditional_t<TransposedA, Tile<T, kDepth<T>, kRows>, Tile<T, kRows, kDepth<T>>>;
  using B = Tile<T, kDepth<T>, N>;
  struct Buffers {
    A a[2];
    B b[2];
  };
  Buffers& buffers = shared<Buffers>();
  std::conditional_t<TensorCores && Precision<T>::kSupported, TensorEngine<T, N, TransposedA>,
                     PlainEngine<T, N, TransposedA>>
      engine;
  Chunk held_a[A::kThreadChunks], held_b[B::kThreadChunks];
  const auto fetch = [&] {
    if (!steps.next()) return false;
    A::fetch(held_a, [&](int r, int c) { return source_a(steps.stage, steps.part, r, c); });
    B::fetch(held_b, [&](int r, int c) { return source_b(steps.stage, steps.part, r, c); });
    return true;
  };
  // With two buffers one barrier a step is enough: passing it shows that all left the other one.
  bool more = fetch();
  for (int side = 0; more; side ^= 1) {
    buffers.a[side].put(held_a);
    buffers.b[side].put(held_b);
    __syncthreads();
    more = fetch();
    engine.multiply(buffers.a[side], buffers.b[side]);
  }
  engine.finish(store);
}

}  // namespace vx::cuda::gemm

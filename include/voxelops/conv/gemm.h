// One block's share of a matrix product whose operands are gathered, in steps 64 bytes deep.
#pragma once

#include <voxelops/cuda/ptx.h>

namespace vx::cuda::gemm {

// What a thread moves in one copy, and how many of them deep a step is.
template <class T>
struct alignas(16) Chunk {
  static constexpr int kSize = 16 / sizeof(T);
  T values[kSize];
};
constexpr int kStepChunks = 4;

template <class T>
using Sum = std::conditional_t<std::is_same_v<T, int8_t>, int32_t, Wide<T>>;

// A block's part of the result, its grid of warps, and the steps that shared memory holds at once.
template <int Rows, int Columns, int WarpsDown, int WarpsAcross, int Stages>
struct Shape {
  static constexpr int kRows = Rows, kColumns = Columns, kStages = Stages;
  static constexpr int kThreads = 32 * WarpsDown * WarpsAcross;
  // A warp's part, in pieces of 16 rows and of 8 columns.
  static constexpr int kDown = Rows / WarpsDown / 16, kAcross = Columns / WarpsAcross / 8;

  __device__ static int top() { return threadIdx.x / 32 / WarpsAcross * kDown * 16; }
  __device__ static int left() { return threadIdx.x / 32 % WarpsAcross * kAcross * 8; }
};

// Where a chunk comes from. Unless it is `present`, nothing is read and it is zero.
template <class T>
struct Source {
  const Chunk<T>* from;
  bool present;
};

// A matrix in shared memory. Each line's chunks are permuted, so that the same chunk of eight
// lines lies in eight different groups of banks.
template <class T, int Lines, int Width>
struct Tile {
  static constexpr int kCycle = lesser(Width, 8);
  Chunk<T> chunks[Lines * Width];

  // `down` and `flip` are constants that move on from a thread's own place, which is so computed
  // only once. The chunk is `at ^ flip`.
  __device__ Chunk<T>& chunk(unsigned line, unsigned at, int down = 0, int flip = 0) {
    line += down % 8;
    const unsigned own = line * Width + (at ^ line / (8 / kCycle) % kCycle);
    return (chunks + down / 8 * 8 * Width)[own ^ flip];
  }
  __device__ T& value(unsigned line, unsigned at, int down = 0, int flip = 0) {
    return chunk(line, at / Chunk<T>::kSize, down, flip).values[at % Chunk<T>::kSize];
  }

  // Starts this thread's copies: chunk `threadIdx.x % Width` of each `source(round, line)`.
  template <int Threads, class F>
  __device__ void fetch(const F& source) {
    constexpr int kPerRound = Threads / Width;
    const unsigned line = threadIdx.x / Width;
    if (kPerRound > Lines && line >= Lines) return;
    VX_UNROLL
    for (int round = 0; round < ceil_div(Lines, kPerRound); ++round) {
      const Source<T> found = source(round, line + round * kPerRound);
      ptx::copy_async(&chunk(line, threadIdx.x % Width, round * kPerRound), found.from,
                      found.present);
    }
  }
};

// The operands of one step. A line is a row of A or a column of B, or if `Transposed`, one depth.
template <class T, class S, bool Transposed>
struct Stage {
  static constexpr int kDepth = kStepChunks * Chunk<T>::kSize;
  template <int Extent>
  using Operand = std::conditional_t<Transposed, Tile<T, kDepth, Extent / Chunk<T>::kSize>,
                                     Tile<T, Extent, kStepChunks>>;
  Operand<S::kRows> a;
  Operand<S::kColumns> b;
};

// A thread's sums, which lie as `ptx::multiply` says with or without the tensor cores.
template <class T, class S, bool TensorCores, bool Transposed>
struct Product {
  using Step = Stage<T, S, Transposed>;
  static constexpr int kDown = S::kDown, kAcross = S::kAcross, kSize = Chunk<T>::kSize;
  Sum<T> sums[kDown][kAcross][4] = {};

  // The thread's rows and columns in the block's part, and their sums.
  __device__ static int row(int r) { return S::top() + 8 * r + threadIdx.x % 32 / 4; }
  __device__ static int column(int c) {
    return S::left() + c / 2 * 8 + threadIdx.x % 4 * 2 + c % 2;
  }
  __device__ Sum<T>& sum(int r, int c) { return sums[r / 2][c / 2][r % 2 * 2 + c % 2]; }

  template <class F>
  __device__ static void each(const F& body) {
    VX_UNROLL
    for (int r = 0; r < 2 * kDown; ++r) {
      VX_UNROLL
      for (int c = 0; c < 2 * kAcross; ++c) body(r, c);
    }
  }

  __device__ void add(Step& step) {
    if constexpr (TensorCores && ptx::kTensorType<T>) {
      add_half(step, 0);
      add_half(step, 1);
    } else if constexpr (Transposed) {
      for (int d = 0; d < Step::kDepth; ++d) {
        each(
            [&](int r, int c) { fuse(r, c, step.a.value(d, row(r)), step.b.value(d, column(c))); });
      }
    } else {
      VX_ROLLED
      for (int q = 0; q < kStepChunks; ++q) {
        each([&](int r, int c) {
          const Chunk<T> a = step.a.chunk(row(r), q), b = step.b.chunk(column(c), q);
          VX_UNROLL
          for (int d = 0; d < kSize; ++d) fuse(r, c, a.values[d], b.values[d]);
        });
      }
    }
  }

 private:
  __device__ void fuse(int r, int c, T a, T b) {
    sum(r, c) = std::fma(Wide<T>(a), Wide<T>(b), sum(r, c));
  }

  // Sixteen rows of A or columns of B, 32 bytes deep: the warp's `piece`, counted from `first`.
  // A's words alternate between the eights of rows, and B's between the two depths.
  template <bool IsA, class Operand>
  __device__ static void load(uint32_t (&words)[4], Operand& tile, int first, int piece, int half) {
    const unsigned lane = threadIdx.x % 32;
    if constexpr (!Transposed || sizeof(T) == 2) {
      const unsigned far = IsA ? lane / 8 % 2 : lane / 16, deep = IsA ? lane / 16 : lane / 8 % 2;
      ptx::load_matrices<Transposed>(
          words, Transposed
                     ? &tile.chunk(8 * deep + lane % 8, first / 8 + far, 16 * half, 2 * piece)
                     : &tile.chunk(first + 8 * far + lane % 8, deep, 16 * piece, 2 * half));
    } else {
      // No instruction transposes words. Any order of depths serves, and this one spares the banks.
      VX_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int far = IsA ? i % 2 : i / 2, deep = IsA ? i / 2 : i % 2;
        words[i] = bit_cast<uint32_t>(
            tile.value(lane % 4 * 2, first + lane / 4, 8 * half + deep, 4 * piece + 2 * far));
      }
    }
  }

  __device__ void add_half(Step& step, int half) {
    constexpr bool kTf32 = std::is_same_v<T, float>;
    uint32_t a[kDown][4], b[kAcross][2];
    VX_UNROLL
    for (int i = 0; i < kDown; ++i) {
      load<true>(a[i], step.a, S::top(), i, half);
      VX_UNROLL
      for (int w = 0; w < 4 * kTf32; ++w) a[i][w] = ptx::round_to_tf32(a[i][w]);
    }
    VX_UNROLL
    for (int j = 0; j < kAcross; j += 2) {
      uint32_t words[4];
      load<false>(words, step.b, S::left(), j / 2, half);
      VX_UNROLL
      for (int w = 0; w < 4; ++w) {
        // Where B is a weight, packing has rounded it.
        b[j + w / 2][w % 2] = kTf32 && Transposed ? ptx::round_to_tf32(words[w]) : words[w];
      }
    }
    ptx::multiply<T>(sums, a, b);
  }
};

// Calls `consume(stage, mark)` for each step, while the copies of the next ones are in flight.
// `fetch(stage)` starts a step's copies and says what it did, the same in every thread.
enum class Fetched { nothing, step, marked_step };

template <class Step, int Stages, class Fetch, class Consume>
__device__ __forceinline__ void pipeline(Step (&stages)[Stages], const Fetch& fetch,
                                         const Consume& consume) {
  // A bit for each step in flight, the oldest lowest.
  unsigned present = 0, marked = 0;
  const auto start = [&](int slot, int ahead) {
    const Fetched fetched = fetch(stages[slot]);
    present |= unsigned(fetched != Fetched::nothing) << ahead;
    marked |= unsigned(fetched == Fetched::marked_step) << ahead;
    ptx::commit_copies();
  };
  VX_ROLLED
  for (int slot = 0; slot < Stages - 1; ++slot) start(slot, slot);
  for (int slot = 0, vacant = Stages - 1; present; present >>= 1, marked >>= 1) {
    // Past the barrier, every thread's part of this step has come, and all have left the last one.
    ptx::await_copies<Stages - 2>();
    __syncthreads();
    start(vacant, Stages - 1);
    consume(stages[slot], marked & 1);
    vacant = slot;
    slot = slot + 1 == Stages ? 0 : slot + 1;
  }
}

}  // namespace vx::cuda::gemm

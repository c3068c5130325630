// The contract of the generated micro-kernels, and the pair lists that they read.
#pragma once

#include <voxelops/conv/cpu_prefetch.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace vx::cpu::conv {

// A link from an input row to a row of the current output tile.
using Pair = int64_t;
VX_FN Pair make_pair(int32_t input, int64_t output) { return uint32_t(input) | output << 32; }
VX_FN int64_t input_of(Pair pair) { return uint32_t(pair); }
VX_FN int64_t output_of(Pair pair) { return pair >> 32; }

constexpr int kMaxBlockRows = 8, kMaxSteps = 128, kMaxWidth = 64;
// Input rows are fetched this many pairs early, so a tile's lists end with spare entries.
constexpr int kPairsAhead = 16, kSparePairs = kPairsAhead + kMaxBlockRows;

// A kernel of R rows and W columns runs `blocks` blocks. `panel` and `sums` are W wide, and the
// panel's rows start `pitch` words apart, which only the general forward kernels allow to exceed W.
//   forward, R pairs a block:
//     sums[output] += the sum of in[input][c] * panel[c] over `steps` words c
//   gradient, R channels a block:
//     sums[c] += the sum of in[input][c] * panel[output] over `steps` pairs
// Each sum runs from zero in step order, so its bits do not depend on R. A word may hold several
// narrow channels, and the product of two words is then a dot product.
#define VX_MICROKERNEL_ARGUMENTS(T)                                              \
  const T *in, int64_t stride, const Pair *pairs, int64_t blocks, int64_t steps, \
      const T *__restrict panel, int64_t pitch, T *sums

// Integer sums may be reordered, and a compiler that does so runs out of registers.
#ifndef VX_PINNED
#define VX_PINNED(sum)      \
  ({                        \
    auto pinned = sum;      \
    asm("" : "+v"(pinned)); \
    pinned;                 \
  })
#endif

// The forward products of one tile with one slab. Offset k has the pairs from `lists[k]` to
// `lists[k + 1]`, and the panel at `weights + k * by_offset`.
template <class T>
struct TileProducts {
  const T* in;
  int64_t stride, steps;
  const Pair* pairs;
  const int64_t* lists;
  int64_t volume;
  const T* weights;
  int64_t by_offset, pitch;
  T* sums;
};

// The kernels of one width, for 1 to `rows` rows.
template <class T>
struct MicroKernels {
  using Kernel = void (*)(VX_MICROKERNEL_ARGUMENTS(T));
  int width, rows;
  int per_word;  // channels
  // Inputs are stored plus 128, without a sign. Sums start from `panel[steps]`, which undoes that.
  bool biased;
  Kernel general[kMaxBlockRows];
  int run;                         // or 0
  Kernel unrolled[kMaxBlockRows];  // forward kernels for steps that are a multiple of `run`
  // In place of those, a forward kernel that runs its own loop over blocks of `rows` pairs.
  void (*whole_tile)(const TileProducts<T>&, Prefetcher&);

  // Covers `count` rows with blocks. A short tail runs slowly, so it splits the last full block.
  // Calls `run(height, blocks, first row)`.
  template <class F>
  void cover(uint32_t count, const F& run) const {
    const uint32_t whole = count / rows, rest = count % rows;
    const uint32_t shared = rest && 2 * rest < uint32_t(rows) && whole ? (rows + rest) / 2 : 0;
    const uint32_t full = whole - (shared > 0), last = count - full * rows - shared;
    if (full) run(rows, full, 0);
    if (shared) run(shared, 1, full * rows);
    if (last) run(last, 1, count - last);
  }
};

// The width that covers `columns` at the least cost. Narrow kernels load more for each product.
template <class T>
MicroKernels<T> best_width(const std::vector<MicroKernels<T>>& choices, int64_t columns) {
  const auto cost = [&](const MicroKernels<T>& kernels) {
    return ceil_div(columns, kernels.width) * (2 * kernels.width + choices[0].width);
  };
  return *std::min_element(choices.begin(), choices.end(),
                           [&](const auto& a, const auto& b) { return cost(a) < cost(b); });
}

// One cache line of each of these pairs' inputs.
template <int Rows, class T>
VX_FN void prefetch_rows(const T* in, int64_t stride, const Pair* pairs) {
  VX_UNROLL
  for (int r = 0; r < Rows; ++r) __builtin_prefetch(in + input_of(pairs[r]) * stride);
}

template <class T>
struct Portable {
  typedef T Vector __attribute__((vector_size(16)));

  static VX_FN Vector broadcast(T value) { return value - Vector{}; }
  static VX_FN Vector load(const T* from) {
    Vector vector;
    memcpy(&vector, from, sizeof(vector));
    return vector;
  }
  static VX_FN void store(T* to, Vector vector) { memcpy(to, &vector, sizeof(vector)); }
};

}  // namespace vx::cpu::conv

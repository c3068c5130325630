// Micro-kernels on AMX's tile registers: W is float for pairs of bfloat16, and int32 for int8.
#pragma once

#include <voxelops/conv/microkernel.h>

#include <utility>

namespace vx::cpu::conv {

// A tile has this many rows, of as many words.
constexpr int kAmxSide = 16;

#ifdef VX_HAS_AMX
#define VX_AMX VX_AVX512_WITH(",amx-tile,amx-bf16,amx-int8")
// GCC's tile intrinsics do not tell it which memory they touch.
#define VX_AMX_FENCE() asm volatile("" ::: "memory")

// Makes every tile full-sized, and zero.
VX_AMX inline void enter_amx() {
  struct alignas(64) Configuration {
    uint8_t palette, start_row, reserved[14];
    uint16_t bytes[16];
    uint8_t rows[16];
  };
  static const Configuration kFullTiles{
      1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  _tile_loadconfig(&kFullTiles);
}

VX_AMX inline void leave_amx() { _tile_release(); }

// Tiles 0 to 3 hold sums, 4 the inputs, and 6 and 7 the weights. Their numbers have to be literals.
#define VX_AMX_PRODUCT(sum, weights)                                          \
  if constexpr (sum < Tiles) {                                                \
    _tile_loadd(weights, panel + step * kWidth + sum * kAmxSide, 4 * kWidth); \
    if constexpr (std::is_same_v<W, float>) {                                 \
      _tile_dpbf16ps(sum, 4, weights);                                        \
    } else {                                                                  \
      _tile_dpbssd(sum, 4, weights);                                          \
    }                                                                         \
  }
#define VX_AMX_TAKE(sum)                                            \
  if constexpr (sum < Tiles) {                                      \
    _tile_stored(sum, products[turn] + sum * kAmxSide, 4 * kWidth); \
    _tile_zero(sum);                                                \
  }

// Up to sixteen pairs of one list. The spare entries after a list name real rows, whose products
// are dropped.
template <class W>
struct AmxBatch {
  const Pair* pairs;
  int64_t count;
  const W* panel;
};
static_assert(kSparePairs >= kAmxSide);

// A tile cannot be loaded from stores that are still in flight, nor read as it is stored. So while
// one batch is multiplied, the next is gathered and the one before is added to its sums.
template <class W, int Tiles>
VX_AMX void amx_products(const TileProducts<W>& given, Prefetcher& ahead) {
  constexpr int kWidth = Tiles * kAmxSide, kCells = kAmxSide * kAmxSide;
  typedef W Vector __attribute__((vector_size(64), may_alias));
  alignas(64) W gathered[2][kMaxSteps * kAmxSide], products[2][kAmxSide * kWidth];
  const TileProducts<W> job = given;
  int64_t k = 0, at = job.lists[0];
  const auto gather = [&](W* to) VX_AMX {
    while (k < job.volume && at == job.lists[k + 1]) ++k;
    if (k == job.volume) return AmxBatch<W>{};
    const AmxBatch<W> batch{job.pairs + at, lesser<int64_t>(kAmxSide, job.lists[k + 1] - at),
                            job.weights + k * job.by_offset};
    at += batch.count;
    for (int64_t step = 0; step < job.steps; step += kAmxSide, to += kCells) {
      VX_UNROLL
      for (int r = 0; r < kAmxSide; ++r) {
        memcpy(to + r * kAmxSide, job.in + input_of(batch.pairs[r]) * job.stride + step, 64);
      }
    }
    return batch;
  };
  const auto add = [&](const AmxBatch<W>& batch, const W* from) VX_AMX {
    for (int64_t r = 0; r < batch.count; ++r) {
      auto* out = reinterpret_cast<Vector*>(job.sums + output_of(batch.pairs[r]) * kWidth);
      VX_UNROLL
      for (int t = 0; t < Tiles; ++t)
        out[t] += reinterpret_cast<const Vector*>(from)[r * Tiles + t];
    }
  };
  enter_amx();
  AmxBatch<W> before{}, batch = gather(gathered[0]);
  int turn = 0;
  for (; batch.count; turn ^= 1) {
    VX_AMX_FENCE();
    const W* panel = batch.panel;
    for (int64_t step = 0; step < job.steps; step += kAmxSide) {
      _tile_loadd(4, gathered[turn] + step / kAmxSide * kCells, 64);
      VX_AMX_PRODUCT(0, 6) VX_AMX_PRODUCT(1, 7) VX_AMX_PRODUCT(2, 6) VX_AMX_PRODUCT(3, 7)
    }
    const AmxBatch<W> after = gather(gathered[turn ^ 1]);
    ahead.advance();
    add(before, products[turn ^ 1]);
    VX_AMX_FENCE();
    VX_AMX_TAKE(0) VX_AMX_TAKE(1) VX_AMX_TAKE(2) VX_AMX_TAKE(3) VX_AMX_FENCE();
    before = std::exchange(batch, after);
  }
  add(before, products[turn ^ 1]);
  leave_amx();
}
#endif

inline bool uses_amx() {
#ifdef VX_HAS_AMX
  return active_isa == Isa::amx && amx_is_permitted();
#else
  return false;
#endif
}

// Whether vectors multiply pairs of bfloat16 faster than floats. Intel's do not, so there they
// serve only a caller who names their instruction set.
inline bool uses_bfloat16_dots() {
#ifdef __x86_64__
  static const bool is_amd = Cpuid(0).b == 0x68747541;  // the start of "AuthenticAMD"
  return active_isa == Isa::avx512bf16 && (is_amd || !requested_isa.empty());
#else
  return active_isa == Isa::neonbf16;
#endif
}

// None unless AMX is active and permitted, and `depth` input channels fill whole tiles.
template <class W>
std::vector<MicroKernels<W>> amx_kernels([[maybe_unused]] int64_t depth) {
#ifdef VX_HAS_AMX
  constexpr int kPerWord = std::is_same_v<W, float> ? 2 : 4;
  if (depth % (kPerWord * kAmxSide) == 0 && uses_amx()) {
    return {{16, kAmxSide, kPerWord, false, {}, 0, {}, amx_products<W, 1>},
            {32, kAmxSide, kPerWord, false, {}, 0, {}, amx_products<W, 2>},
            {48, kAmxSide, kPerWord, false, {}, 0, {}, amx_products<W, 3>},
            {64, kAmxSide, kPerWord, false, {}, 0, {}, amx_products<W, 4>}};
  }
#endif
  return {};
}

}  // namespace vx::cpu::conv

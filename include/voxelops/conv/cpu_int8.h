// int8 convolution on the CPU. A 32-bit word holds one, two or four channels, as the kernels want.
#pragma once

#include <voxelops/conv/cpu_amx.h>
#include <voxelops/conv/cpu_tiles.h>
#include <vx/conv/int8_kernels.h>

namespace vx::cpu::conv {

inline void pack_int8_slab(const int8_t* weight, const Matrices& m, const Panels<int32_t>& panels,
                           const Slab& slab, int32_t* packed) {
  const int per_word = panels.kernels.per_word, bits = 32 / per_word;
  const int64_t first = slab.begin * per_word;
  const int64_t channels = lesser(slab.steps * per_word, m.depth - first);
  std::fill_n(packed, panels.slab_size(), 0);
  for (int64_t j = 0; j < slab.used; ++j) {
    for (int64_t k = 0; k < m.volume; ++k) {
      int32_t* column = packed + k * panels.matrix_size() + j;
      for (int64_t c = 0; c < channels; ++c) {
        const int32_t value = weight[m.at(k, slab.group, first + c, slab.column + j)];
        const uint32_t lane = uint32_t(value) & (UINT32_MAX >> (32 - bits));
        column[c / per_word * panels.width] |= int32_t(lane << (c % per_word * bits));
        column[slab.steps * panels.width] -= 128 * value;
      }
    }
  }
}

inline void convolve_frozen(Context& ctx, const FrozenConvolution<int8_t>& conv) {
  const Matrices& m = conv.matrices;
  const Plan plan(ctx, conv.table, conv.features.dim(0), conv.features.dim(1));
  const auto tiles = amx_kernels<int32_t>(m.depth);
  const Panels<int32_t> panels(tiles.empty() ? int8_kernels() : tiles, m);
  const int per_word = panels.kernels.per_word;
  const auto words = panels.kernels.biased ? as_words<int32_t, uint8_t, int8_t>
                     : per_word == 4       ? as_words<int32_t, int8_t, int8_t>
                     : per_word == 2       ? as_words<int32_t, int16_t, int8_t>
                                           : as_words<int32_t, int32_t, int8_t>;
  const auto pack = [&](const Slab& slab, const std::vector<int64_t>&, int32_t* packed) {
    pack_int8_slab(conv.weight, m, panels, slab, packed);
  };
  run_tiles<int32_t>(ctx, plan, panels, words(ctx, conv.features, panels), std::ref(pack),
                     conv.weight, packing_key(m, panels), conv.epilogue);
}

}  // namespace vx::cpu::conv

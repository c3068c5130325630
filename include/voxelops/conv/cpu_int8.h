// int8 convolution on the CPU. A 32-bit word holds one, two or four channels, as the kernels want.
#pragma once

#include <voxelops/conv/cpu_amx.h>
#include <voxelops/conv/cpu_tiles.h>
#include <vx/conv/int8_kernels.h>

namespace vx::cpu::conv {

template <int PerWord>
void pack_int8_slab(const int8_t* weight, const Matrices& m, const Panels<int32_t>& panels,
                    const Slab& slab, const std::vector<int64_t>& offsets, int32_t* packed) {
  const int64_t width = panels.width;
  const Lanes<PerWord, 1> across{m.by_input};
  Slab whole = slab;
  whole.steps = lesser(slab.steps, m.depth / PerWord - slab.begin);
  pack_slab(weight, m, panels, whole, offsets, packed, Lanes<PerWord, PerWord>{1}, across);
  for (const int64_t k : offsets) {
    int32_t* matrix = packed + (k - offsets.front()) * panels.matrix_size();
    // A last word that the channels do not fill.
    for (int64_t j = 0; whole.steps < slab.steps && j < width; ++j) {
      int8_t lanes[PerWord] = {};
      for (int64_t c = m.depth / PerWord * PerWord; j < slab.used && c < m.depth; ++c) {
        lanes[c % PerWord] = weight[m.at(k, slab.group, c, slab.column + j)];
      }
      matrix[whole.steps * width + j] = Lanes<PerWord, 1>{1}(lanes);
    }
    if (!panels.kernels.biased) continue;
    int32_t* start = matrix + slab.steps * width;
    std::fill_n(start, width, 0);
    for_cells(slab.steps, width, [=](int64_t c, int64_t j) {
      // Adds the four bytes without their signs, in two halves of the word.
      const uint32_t word = uint32_t(matrix[c * width + j]) ^ 0x80808080u;
      const uint32_t halves = (word & 0xff00ffu) + (word >> 8 & 0xff00ffu);
      start[j] -= 128 * (int32_t((halves & 0xffffu) + (halves >> 16)) - 512);
    });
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
  const auto packer = per_word == 4   ? pack_int8_slab<4>
                      : per_word == 2 ? pack_int8_slab<2>
                                      : pack_int8_slab<1>;
  const auto pack = [&](const Slab& slab, const std::vector<int64_t>& offsets, int32_t* packed) {
    packer(conv.weight, m, panels, slab, offsets, packed);
  };
  run_tiles<int32_t>(ctx, plan, panels, words(ctx, conv.features, panels),
                     {{conv.weight, 1, m}, conv.constant, nullptr, std::ref(pack)}, conv.epilogue);
}

}  // namespace vx::cpu::conv

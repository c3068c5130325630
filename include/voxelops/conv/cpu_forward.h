// Float convolution on the CPU: which kernels serve each dtype, and how weights are packed for
// them.
#pragma once

#include <voxelops/conv/cpu_amx.h>
#include <voxelops/conv/cpu_tiles.h>
#include <vx/conv/forward_kernels.h>

namespace vx::cpu::conv {

// Transposes along whichever axis of the weight is contiguous. `along` reads words that follow each
// other in the input channels, and `across` those that do so on another axis.
template <class T, class W, class Along, class Across>
void pack_slab(const T* weight, const Matrices& m, const Panels<W>& panels, const Slab& slab,
               const std::vector<int64_t>& offsets, W* packed, Along along, Across across) {
  const int64_t width = panels.width, used = slab.used, size = panels.matrix_size();
  const int64_t by_word = m.by_input * Along::kUnit;
  const T* corner = weight + m.at(0, slab.group, slab.begin * Along::kUnit, slab.column);
  const auto from = [&](int64_t k) { return corner + k * m.by_offset; };
  if (m.by_input == 1) {
    for (const int64_t k : offsets) {
      transpose(along, from(k), m.by_output, packed + k * size, width, used, slab.steps);
    }
  } else if (std::abs(m.by_offset) == 1 && m.by_output > 1 &&
             4 * int64_t(offsets.size()) > m.volume) {
    const int64_t lowest = m.by_offset < 0 ? m.volume - 1 : 0;
    for_strips(m, slab, [&](int64_t c, int64_t j, int64_t count) {
      transpose(across, from(lowest) + c * by_word + j * m.by_output, m.by_output,
                packed + lowest * size + c * width + j, m.by_offset * size, count, m.volume);
    });
  } else if (m.by_output == 1) {
    for (const int64_t k : offsets) {
      for_cells(slab.steps, used,
                [=, source = from(k), to = packed + k * size](int64_t c, int64_t j) {
                  to[c * width + j] = across(source + c * by_word + j);
                });
    }
  } else {
    for (int64_t c = 0; c < slab.steps; ++c) {
      for (const int64_t k : offsets) {
        transpose(across, from(k) + c * by_word, m.by_output, packed + k * size + c * width, 0,
                  used, 1);
      }
    }
  }
  for (int64_t c = 0; used < width && c < slab.steps; ++c) {
    for (const int64_t k : offsets) {
      std::fill_n(packed + k * size + c * width + used, width - used, W(0));
    }
  }
}

template <class T>
std::vector<MicroKernels<Wide<T>>> forward_kernels(int64_t depth) {
  if constexpr (std::is_same_v<T, double>) {
    return double_forward_kernels();
  } else {
    if (std::is_same_v<T, BFloat16> && depth % 2 == 0) {
      // Processors with AMX multiply pairs in vectors no faster than floats.
      auto pairs = active_isa == Isa::amx ? amx_kernels<float>(depth) : bfloat16_pair_kernels();
      if (!pairs.empty()) return pairs;
    }
    return float_forward_kernels();
  }
}

template <class T>
void convolve_floats(Context& ctx, const FrozenConvolution<T>& conv, const T* constant) {
  using W = Wide<T>;
  const Matrices& m = conv.matrices;
  const Plan plan(ctx, conv.table, conv.features.dim(0), conv.features.dim(1) * sizeof(W));
  const Panels<W> panels(forward_kernels<T>(m.depth), m);
  const auto run = [&](const W* in, auto along, auto across) {
    const auto pack = [&](const Slab& slab, const std::vector<int64_t>& offsets, W* packed) {
      pack_slab(conv.weight, m, panels, slab, offsets, packed, along, across);
    };
    run_tiles<W>(ctx, plan, panels, in, std::ref(pack), constant, packing_key(m, panels),
                 conv.epilogue);
  };
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (panels.kernels.per_word == 2) {
      return run(as_words<W, T>(ctx, conv.features, panels), Paired<2>{1}, Paired<1>{m.by_input});
    }
  }
  run(as_words<W, W>(ctx, conv.features, panels), Converted<W>(), Converted<W>());
}

template <class T>
void convolve_frozen(Context& ctx, const FrozenConvolution<T>& conv) {
  convolve_floats(ctx, conv, conv.weight);
}

template <class T>
void convolve(Context& ctx, const Convolution<T>& conv) {
  using W = Wide<T>;
  const int64_t channels = conv.out.dim(1);
  W *scale = ctx.scratch<W>(2 * channels), *bias = scale + channels;
  for (int64_t c = 0; c < channels; ++c) scale[c] = 1, bias[c] = conv.bias ? W(conv.bias[c]) : 0;
  Epilogue<W> plain = plain_epilogue(conv.out);
  plain.scale = scale, plain.bias = bias;
  convolve_floats<T>(ctx, {conv.features, conv.weight, conv.matrices, conv.table, false, plain},
                     nullptr);
}

}  // namespace vx::cpu::conv

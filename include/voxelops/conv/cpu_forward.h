// Float convolution on the CPU: which kernels serve each dtype, and how weights are packed for
// them.
#pragma once

#include <voxelops/conv/cpu_amx.h>
#include <voxelops/conv/cpu_tiles.h>
#include <vx/conv/forward_kernels.h>

namespace vx::cpu::conv {

template <class T>
std::vector<MicroKernels<Wide<T>>> forward_kernels(int64_t depth) {
  if constexpr (std::is_same_v<T, double>) {
    return double_forward_kernels();
  } else {
    if (std::is_same_v<T, BFloat16> && depth % 2 == 0) {
      auto pairs = uses_bfloat16_dots() ? bfloat16_pair_kernels() : amx_kernels<float>(depth);
      if (!pairs.empty()) return pairs;
    }
    return float_forward_kernels();
  }
}

template <class T>
void convolve_frozen(Context& ctx, const FrozenConvolution<T>& conv) {
  using W = Wide<T>;
  const Matrices& m = conv.matrices;
  const Plan plan(ctx, conv.table, conv.features.dim(0), conv.features.dim(1) * sizeof(W));
  const Panels<W> panels(forward_kernels<T>(m.depth), m);
  const W* words = nullptr;
  if constexpr (std::is_same_v<T, W>) words = m.by_output == 1 ? conv.weight : nullptr;
  const auto run = [&](const W* in, auto along, auto across) {
    const auto pack = [&](const Slab& slab, const std::vector<int64_t>& offsets, W* packed) {
      pack_slab(conv.weight, m, panels, slab, offsets, packed, along, across);
    };
    run_tiles<W>(ctx, plan, panels, in,
                 {{conv.weight, sizeof(T), m}, conv.constant, words, std::ref(pack)},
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
void convolve(Context& ctx, const Convolution<T>& conv) {
  using W = Wide<T>;
  const int64_t channels = conv.out.dim(1);
  W *scale = ctx.scratch<W>(2 * channels), *bias = scale + channels;
  for (int64_t c = 0; c < channels; ++c) scale[c] = 1, bias[c] = conv.bias ? W(conv.bias[c]) : 0;
  Epilogue<W> plain = plain_epilogue(conv.out);
  plain.scale = scale, plain.bias = bias;
  if (conv.moments) {
    conv.moments->allocate(ctx, conv.out.dim(0), kTileRows, channels);
    plain.moments = *conv.moments;
  }
  convolve_frozen<T>(ctx, {conv.features, conv.weight, conv.matrices, conv.table, false, plain});
}

}  // namespace vx::cpu::conv

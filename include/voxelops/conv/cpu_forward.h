// Convolution on the CPU: a thread owns a tile of output rows, and runs micro-kernels over it.
#pragma once

#include <voxelops/conv/cpu_panels.h>
#include <voxelops/conv/cpu_plan.h>
#include <voxelops/pool/cpu.h>
#include <vx/conv/forward_kernels.h>

namespace vx::cpu::conv {

// Packs input channels [begin, end) of one panel, for the `live` offsets at least.
template <class T, class W>
void pack_panel(const T* weight, const Matrices& m, const Panels<W>& panels, bool paired,
                const std::vector<int64_t>& live, int64_t panel, int64_t begin, int64_t end,
                W* packed) {
  const int64_t width = panels.width, used = panels.used(panel), step = m.by_output;
  const auto from = [&](int64_t k, int64_t c) {
    return weight + m.at(k, panels.group(panel), c << paired, panels.first(panel));
  };
  const auto to = [&](int64_t k, int64_t c) { return packed + panels.at(panel, k) + c * width; };
  if (!paired && m.by_input == 1) {
    for (const int64_t k : live)
      transpose(from(k, begin), step, to(k, begin), width, used, end - begin);
  } else if (!paired && std::abs(m.by_offset) == 1 && 4 * int64_t(live.size()) > m.volume) {
    const int64_t lowest = m.by_offset < 0 ? m.volume - 1 : 0;
    for (int64_t c = begin; c < end; ++c) {
      transpose(from(lowest, c), step, to(lowest, c), m.by_offset * panels.matrix_size(), used,
                m.volume);
    }
  } else {
    for (int64_t c = begin; c < end; ++c) {
      for (const int64_t k : live) {
        const T* source = from(k, c);
        W* target = to(k, c);
        if (!paired) transpose(source, step, target, 0, used, 1);
        for (int64_t j = 0; paired && j < used; ++j) {
          const T pair[] = {source[j * step], source[j * step + m.by_input]};
          memcpy(target + j, pair, sizeof(W));
        }
      }
    }
  }
  for (int64_t c = begin; used < width && c < end; ++c) {
    for (const int64_t k : live) std::fill(to(k, c) + used, to(k, c) + width, W(0));
  }
}

template <class T, class W>
const W* pack(Context& ctx, const Convolution<T>& conv, const Plan& plan, const Panels<W>& panels,
              bool paired) {
  const std::vector<int64_t> before = plan.pairs_before();
  std::vector<int64_t> live;
  live.reserve(plan.volume);
  for (int64_t k = 0; k < plan.volume; ++k) {
    if (before[k] < before[k + 1]) live.push_back(k);
  }
  W* packed = ctx.scratch<W>(panels.size());
  const int64_t depth = panels.depth;
  const Split lines(ctx, panels.count * depth, 1 + 8 * kGrain / (plan.volume * panels.width));
  parallel_ranges(ctx, lines, [&](int64_t, int64_t begin, int64_t end) {
    for (int64_t panel = begin / depth; panel * depth < end; ++panel) {
      pack_panel(conv.weight, conv.matrices, panels, paired, live, panel,
                 greater<int64_t>(begin - panel * depth, 0), lesser(end - panel * depth, depth),
                 packed);
    }
  });
  return packed;
}

template <class W>
std::vector<MicroKernels<W>> forward_kernels(bool paired) {
  if constexpr (std::is_same_v<W, double>) {
    return double_forward_kernels();
  } else {
    return paired ? bfloat16_pair_kernels() : float_forward_kernels();
  }
}

template <class T>
void convolve(Context& ctx, const Convolution<T>& conv) {
  using W = Wide<T>;
  const In<T> features = conv.features;
  const Out<T> out = conv.out;
  const Plan plan(ctx, conv.table, features.dim(0));
  const bool paired = std::is_same_v<T, BFloat16> && active_isa == Isa::avx512bf16 &&
                      conv.matrices.depth % 2 == 0 && uintptr_t(features.data) % sizeof(W) == 0;
  const Panels<W> panels(forward_kernels<W>(paired), conv.matrices, paired);
  const int64_t depth = panels.depth, width = panels.width, stride = features.dim(1) >> paired;
  const W* in = paired ? reinterpret_cast<const W*>(features.data) : widened(ctx, features);
  const W* packed = pack(ctx, conv, plan, panels, paired);

  const bool square = depth == width && stride == width && panels.kernels.square[0];
  const auto* kernels = square ? panels.kernels.square : panels.kernels.general;
  // Where `out` has the layout of the sums, they need no buffer.
  const bool direct = std::is_same_v<T, W> && panels.count == 1 && out.dim(1) == width;
  W* buffers = direct ? nullptr : ctx.scratch<W>(ctx.threads * kTileRows * width);
  parallel_tasks(ctx, plan.tiles, [&](int64_t tile, int worker) {
    T* corner = out + tile * kTileRows * out.dim(1);
    W* sums = direct ? reinterpret_cast<W*>(corner) : buffers + worker * kTileRows * width;
    const int64_t* lists = plan.lists(tile);
    const int64_t rows = plan.size(tile);
    for (int64_t panel = 0; panel < panels.count; ++panel) {
      const int64_t channel = panels.channel(panel), used = panels.used(panel);
      std::fill_n(sums, rows * width, W(0));
      if (conv.bias) copy_rows(conv.bias + channel, 0, sums, width, rows, used);
      const W* source = in + panels.group(panel) * depth;
      for (int64_t k = 0; k < plan.volume; ++k) {
        if (lists[k] == lists[k + 1]) continue;
        panels.kernels.cover(lists[k + 1] - lists[k], [&](int height, int blocks, int first) {
          kernels[height - 1](source, stride, plan.words + lists[k] + first, blocks, depth,
                              packed + panels.at(panel, k), sums);
        });
      }
      if (!direct) copy_rows<W>(sums, width, corner + channel, out.dim(1), rows, used);
    }
  });
}

}  // namespace vx::cpu::conv

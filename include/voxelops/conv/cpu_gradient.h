// The weight's gradient on the CPU, in chunks of rows whose sums are then added in order.
#pragma once

#include <voxelops/conv/cpu_panels.h>
#include <voxelops/conv/cpu_plan.h>
#include <voxelops/pool/cpu.h>
#include <vx/conv/gradient_kernels.h>

namespace vx::cpu::conv {

template <class W>
std::vector<MicroKernels<W>> gradient_kernels() {
  if constexpr (std::is_same_v<W, double>) {
    return double_gradient_kernels();
  } else {
    return float_gradient_kernels();
  }
}

// Adds the chunks into the first, and writes that in the weight's own layout.
template <class T, class W>
void unpack(Context& ctx, W* partial, int64_t chunks, const Panels<W>& panels, const Matrices& m,
            T* out) {
  parallel_tasks(ctx, panels.count, [&](int64_t panel, int) {
    W* total = partial + panels.at(panel, 0);
    const int64_t size = panels.matrix_size(), width = panels.width, used = panels.used(panel);
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      const W* next = total + chunk * panels.size();
      for (int64_t j = 0; j < m.volume * size; ++j) total[j] += next[j];
    }
    const auto to = [&](int64_t k, int64_t c) {
      return out + m.at(k, panels.group(panel), c, panels.first(panel));
    };
    if (std::abs(m.by_offset) == 1) {
      const int64_t lowest = m.by_offset < 0 ? m.volume - 1 : 0;
      for (int64_t c = 0; c < m.depth; ++c) {
        transpose<W>(total + lowest * size + c * width, m.by_offset * size, to(lowest, c),
                     m.by_output, m.volume, used);
      }
      return;
    }
    for (int64_t k = 0; k < m.volume; ++k) {
      if (m.by_output == 1) {
        copy_rows<W>(total + k * size, width, to(k, 0), m.by_input, m.depth, used);
      } else {
        transpose<W>(total + k * size, width, to(k, 0), m.by_output, m.depth, used);
      }
    }
  });
}

template <class T>
void weight_gradient(Context& ctx, const WeightGradient<T>& job) {
  using W = Wide<T>;
  const In<T> features = job.features, grad = job.grad;
  const Plan plan(ctx, job.table, features.dim(0));
  const Panels<W> panels(gradient_kernels<W>(), job.matrices);
  const int64_t depth = panels.depth, width = panels.width, volume = plan.volume;
  const int64_t size = panels.size();
  const W* in = widened(ctx, features);
  // The chunks of rows follow from the sizes alone. Threads also share out the offsets, which
  // changes no sum.
  const int64_t chunks = std::clamp<int64_t>(
      lesser(plan.tiles / 32, (1 << 22) / (panels.count * volume * depth * width)), 1, 32);
  const int64_t parts = lesser(volume, ctx.threads / std::gcd(chunks, int64_t(ctx.threads)));
  W* partial = ctx.scratch<W>(chunks * size + ctx.threads * kTileRows * width);
  fill_bytes(ctx, partial, 0, (chunks * size + ctx.threads * kTileRows * width) * sizeof(W));

  // Each part takes a run of offsets with about the same number of pairs.
  const std::vector<int64_t> before = plan.pairs_before();
  std::vector<int64_t> part_of(volume);
  for (int64_t k = 0; k < volume; ++k) {
    part_of[k] = (before[k] + before[k + 1]) * parts / (2 * before[volume] + 1);
  }

  parallel_tasks(ctx, chunks * parts, [&](int64_t task, int worker) {
    const int64_t chunk = task / parts, part = task % parts;
    W* rows = partial + chunks * size + worker * kTileRows * width;
    const int64_t end = plan.tiles * (chunk + 1) / chunks;
    for (int64_t panel = 0; panel < panels.count; ++panel) {
      const W* source = in + panels.group(panel) * depth;
      for (int64_t tile = plan.tiles * chunk / chunks; tile < end; ++tile) {
        const int64_t* lists = plan.lists(tile);
        const T* corner = grad + tile * kTileRows * grad.dim(1) + panels.channel(panel);
        copy_rows(corner, grad.dim(1), rows, width, plan.size(tile), panels.used(panel));
        for (int64_t k = 0; k < volume; ++k) {
          if (part_of[k] != part || lists[k] == lists[k + 1]) continue;
          W* sums = partial + chunk * size + panels.at(panel, k);
          panels.kernels.cover(depth, [&](int height, int blocks, int64_t first) {
            panels.kernels.general[height - 1](source + first, features.dim(1),
                                               plan.words + lists[k], blocks,
                                               lists[k + 1] - lists[k], rows, sums + first * width);
          });
        }
      }
    }
  });
  unpack(ctx, partial, chunks, panels, job.matrices, job.out);
}

// Returns the chunks' sums, each [K, C], and writes their number.
template <class T>
const Wide<T>* depthwise_partials(Context& ctx, In<T> features, In<T> grad, In<int32_t> table,
                                  int64_t& count) {
  const int64_t rows = table.dim(0), volume = table.dim(1), channels = grad.dim(1);
  const int64_t chunks = lesser<int64_t>(ceil_div(rows, 32 * volume), 256),
                size = volume * channels;
  Wide<T>* partial = ctx.scratch<Wide<T>>(chunks * size);
  for_each(
      ctx, chunks,
      [=](int64_t chunk) {
        std::vector<int32_t> live(volume);
        std::fill_n(partial + chunk * size, size, Wide<T>(0));
        for (int64_t m = rows * chunk / chunks; m < rows * (chunk + 1) / chunks; ++m) {
          const int32_t* row = table + m * volume;
          const int32_t found = pool::live_offsets(row, volume, features.dim(0), live.data());
          for (int32_t j = 0; j < found; ++j) {
            Wide<T>* __restrict sums = partial + chunk * size + live[j] * channels;
            const T *in = features + row[live[j]] * channels, *slope = grad + m * channels;
            for (int64_t c = 0; c < channels; ++c) sums[c] += Wide<T>(in[c]) * Wide<T>(slope[c]);
          }
        }
      },
      1);
  count = chunks;
  return partial;
}

}  // namespace vx::cpu::conv

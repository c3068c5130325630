// The weight's gradient on the CPU, in chunks of rows whose sums are then added in order.
#pragma once

#include <voxelops/conv/cpu_outer_products.h>
#include <voxelops/conv/cpu_panels.h>
#include <voxelops/conv/cpu_plan.h>
#include <voxelops/pool/cpu.h>
#include <vx/conv/gradient_kernels.h>

namespace vx::cpu::conv {

// The kernels for operands of type Lane. They count channels, whatever their words hold.
template <class Lane>
struct GradientKernels {
  std::vector<MicroKernels<Wide<Lane>>> choices;
  void (*add)(const MicroKernels<Wide<Lane>>&, const Lane* in, int64_t stride, const Pair* pairs,
              int64_t channels, int64_t listed, const Lane* grad, Wide<Lane>* sums, Prefetcher&);
  int multiple = 1;  // input channels are padded to this
  // A thread calls these, unless they are null, before and after it adds.
  void (*enter)() = nullptr, (*leave)() = nullptr;
};

// Writes one slab in the weight's own layout.
template <class T, class W>
void unpack(const W* sums, const Panels<W>& panels, Slab slab, const Matrices& m, T* out) {
  slab.steps = lesser(slab.steps, m.depth - slab.begin);
  const int64_t size = panels.matrix_size(), width = panels.width, used = slab.used;
  const auto to = [&](int64_t k, int64_t c) {
    return out + m.at(k, slab.group, slab.begin + c, slab.column);
  };
  if (std::abs(m.by_offset) == 1 && m.volume > 1) {
    const int64_t lowest = m.by_offset < 0 ? m.volume - 1 : 0;
    return for_strips(m, slab, [&](int64_t c, int64_t j, int64_t count) {
      transpose(Converted<W>(), sums + lowest * size + c * width + j, m.by_offset * size,
                to(lowest, c) + j * m.by_output, m.by_output, m.volume, count);
    });
  }
  for (int64_t k = 0; k < m.volume; ++k) {
    if (m.by_output == 1) {
      copy_rows(sums + k * size, width, to(k, 0), m.by_input, slab.steps, used);
    } else {
      transpose(Converted<W>(), sums + k * size, width, to(k, 0), m.by_output, slab.steps, used);
    }
  }
}

template <class T, class Lane>
void weight_gradient_by(Context& ctx, const WeightGradient<T>& job, GradientKernels<Lane> kernels) {
  using W = Wide<T>;
  const In<T> features = job.features, grad = job.grad;
  const Plan plan(ctx, job.table, features.dim(0), features.dim(1) * sizeof(W));
  Matrices padded = job.matrices;
  padded.depth = ceil_div(padded.depth, kernels.multiple) * kernels.multiple;
  for (auto& choice : kernels.choices) choice.per_word = 1;
  const Panels<W> panels(kernels.choices, padded);
  const int64_t width = panels.width, volume = plan.volume, slabs = panels.slabs();
  const int64_t slab_size = panels.slab_size(), size = slabs * slab_size;
  const Lane* in = as_words<Lane, Lane>(ctx, features, panels);
  const int64_t stride = panels.groups * panels.depth;
  Lane* staging = ctx.scratch<Lane>(ctx.threads * kTileRows * width);
  fill_bytes(ctx, staging, 0, ctx.threads * kTileRows * width * sizeof(Lane));

  // Adds one tile's products at offsets [first, last) to a slab.
  const auto accumulate = [&](const Slab& slab, int64_t tile, int64_t first, int64_t last, W* sums,
                              int worker, Prefetcher& ahead) {
    const int64_t* lists = plan.lists(tile);
    const Lane* source = in + slab.group * panels.depth + slab.begin;
    Lane* rows = staging + worker * kTileRows * width;
    const T* from = grad + slab.channel;
    if constexpr (std::is_same_v<T, Lane>) {
      for (int64_t r = 0; r < plan.size(tile); ++r) {
        std::copy_n(from + plan.row(tile * kTileRows + r) * grad.dim(1), slab.used,
                    rows + r * width);
      }
    } else {
      for_cells(plan.size(tile), slab.used, [=](int64_t r, int64_t c) {
        rows[r * width + c] = Lane(from[plan.row(tile * kTileRows + r) * grad.dim(1) + c]);
      });
    }
    if (kernels.enter) kernels.enter();
    for (int64_t k = first; k < last; ++k) {
      if (lists[k] == lists[k + 1]) continue;
      kernels.add(panels.kernels, source, stride, plan.words + lists[k], slab.steps,
                  lists[k + 1] - lists[k], rows, sums + k * panels.matrix_size(), ahead);
    }
    if (kernels.leave) kernels.leave();
  };

  // Adds tiles [begin, end) to a slab. Beside each it fetches the rows of the next, and beside the
  // last those that slab `then` has of tile `again`, if there is such a tile.
  const auto run_span = [&](int64_t index, int64_t begin, int64_t end, int64_t first, int64_t last,
                            W* sums, int worker, Prefetcher& ahead, int64_t then, int64_t again) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t next = tile + 1 < end ? tile + 1 : again;
      const Slab slab = panels.slab(tile + 1 < end ? index : then);
      ahead.clear();
      if (next < plan.tiles) {
        prefetch_tile(ahead, plan, next, grad.data + slab.channel, grad.dim(1) * sizeof(T),
                      slab.used * sizeof(T));
        if (plan.order) {
          prefetch_tile(ahead, plan, next, in + slab.group * panels.depth + slab.begin,
                        stride * sizeof(Lane), slab.steps * sizeof(Lane));
        }
        ahead.spread((last - first) * panels.block / kMaxBlockRows);
      }
      accumulate(panels.slab(index), tile, first, last, sums, worker, ahead);
    }
  };

  // The chunks of rows follow from the sizes alone. How threads share out the slabs and offsets
  // changes no sum.
  const int64_t chunks = std::clamp<int64_t>(lesser(plan.tiles / 32, (1 << 22) / size), 1, 32);
  // Sums are written as well as read, so they go by slabs even where the rows are scattered.
  const bool is_large = panels.is_large(false);
  if (chunks == 1 && is_large && slabs >= ctx.threads) {
    // A slab is finished while it is still in the cache.
    W* own = ctx.scratch<W>(ctx.threads * slab_size);
    return parallel_tasks(ctx, slabs, [&](int64_t index, int worker) {
      const Slab slab = panels.slab(index);
      W* sums = own + worker * slab_size;
      std::fill_n(sums, slab_size, W(0));
      Prefetcher ahead;
      run_span(index, 0, plan.tiles, 0, volume, sums, worker, ahead, 0, plan.tiles);
      unpack(sums, panels, slab, job.matrices, job.out);
    });
  }

  W* partial = ctx.scratch<W>(chunks * size);
  fill_bytes(ctx, partial, 0, chunks * size * sizeof(W));
  // Each part takes a run of offsets with about the same number of pairs.
  const int64_t parts = lesser(volume, ctx.threads / std::gcd(chunks, int64_t(ctx.threads)));
  const std::vector<int64_t> before = plan.pairs_before();
  std::vector<int64_t> firsts(parts + 1, volume);
  for (int64_t k = volume - 1; k >= 0; --k) {
    std::fill_n(firsts.begin(), 1 + (before[k] + before[k + 1]) * parts / (2 * before[volume] + 1),
                k);
  }
  parallel_tasks(ctx, chunks * parts, [&](int64_t task, int worker) {
    const int64_t chunk = task / parts, part = task % parts;
    const int64_t end = plan.tiles * (chunk + 1) / chunks, span = is_large ? kSpan : 1;
    Prefetcher ahead;
    for (int64_t begin = plan.tiles * chunk / chunks; begin < end; begin += span) {
      const int64_t stop = lesser(begin + span, end);
      for (int64_t index = 0; index < slabs; ++index) {
        const bool wraps = index + 1 == slabs;
        run_span(index, begin, stop, firsts[part], firsts[part + 1],
                 partial + chunk * size + index * slab_size, worker, ahead, wraps ? 0 : index + 1,
                 wraps ? stop : begin);
      }
    }
  });
  parallel_tasks(ctx, slabs, [&](int64_t index, int) {
    W* total = partial + index * slab_size;
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      for (int64_t j = 0; j < slab_size; ++j) total[j] += total[chunk * size + j];
    }
    unpack(total, panels, panels.slab(index), job.matrices, job.out);
  });
}

template <class T>
void weight_gradient(Context& ctx, const WeightGradient<T>& job) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    // Narrower matrices do not repay the interleaving.
    const bool is_wide =
        job.matrices.depth >= 16 && job.matrices.depth * job.matrices.columns >= 512;
#ifdef VX_HAS_AMX
    if (is_wide && uses_amx()) {
      return weight_gradient_by<T, T>(
          ctx, job, {{{16}, {32}, {48}, {64}}, amx_gradient, kAmxSide, enter_amx, leave_amx});
    }
#endif
    if (is_wide && uses_bfloat16_dots()) {
      return weight_gradient_by<T, T>(ctx, job, {bfloat16_gradient_kernels(), dot_gradient});
    }
  }
  if constexpr (std::is_same_v<T, double>) {
    weight_gradient_by<T, T>(ctx, job, {double_gradient_kernels(), vector_gradient<T>});
  } else {
    weight_gradient_by<T, float>(ctx, job, {float_gradient_kernels(), vector_gradient<float>});
  }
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

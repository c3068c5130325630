// The loop nests of every convolution on the CPU: float or int8, training or frozen.
#pragma once

#include <voxelops/conv/cpu_finish.h>

#include <functional>

namespace vx::cpu::conv {

template <class W>
struct Weight {
  Stored stored;
  bool constant;   // whether its packed form may be kept
  const W* words;  // the weight itself, if the kernels can read it as it lies
  // Packs a slab at these offsets. The matrix of the first one goes to `packed`.
  std::function<void(const Slab&, const std::vector<int64_t>& offsets, W* packed)> pack;
};

template <class W>
void multiply_tile(const MicroKernels<W>& set, const TileProducts<W>& job, Prefetcher& ahead) {
  if (set.whole_tile) return set.whole_tile(job, ahead);
  const bool unrolls = set.run && job.steps % set.run == 0 && job.pitch == set.width;
  const auto* kernels = unrolls ? set.unrolled : set.general;
  for (int64_t k = 0; k < job.volume; ++k) {
    if (job.lists[k] == job.lists[k + 1]) continue;
    set.cover(job.lists[k + 1] - job.lists[k], [&](int height, int blocks, int pair) {
      ahead.beside(blocks, [&](int count, int first) {
        kernels[height - 1](job.in, job.stride, job.pairs + job.lists[k] + pair + first * height,
                            count, job.steps, job.weights + k * job.by_offset, job.pitch, job.sums);
      });
    });
  }
}

// How the work is cut into tasks, each a span of tiles by a run of panels. No cut changes a sum.
struct Tasks {
  int64_t spans, runs;

  template <class W>
  Tasks(const Context& ctx, const Plan& plan, const Panels<W>& panels, int64_t pairs) {
    // Fewer products than this are not worth waking a thread for.
    constexpr double kLeastProducts = 1 << 20;
    const double products =
        double(pairs + 8 * plan.volume) * panels.depth * panels.count * panels.width;
    const int64_t wanted =
        ctx.threads == 1 ? 1 : int64_t(std::clamp(products / kLeastProducts, 1., 4. * ctx.threads));
    const int64_t fewest = ceil_div(plan.tiles, kSpan);
    if (panels.is_large(plan.order)) {
      spans = std::clamp(ceil_div(wanted, panels.count), fewest, plan.tiles);
    } else {
      spans = std::clamp(4 * wanted, fewest, plan.tiles);
    }
    runs = lesser(ceil_div(wanted, spans), panels.count);
  }
};

// For many rows: tile after tile meets a slab, which is packed for all its offsets.
template <class W>
void run_slabs(Context& ctx, const Plan& plan, const Panels<W>& panels, const W* in,
               const Weight<W>& weight, const Epilogue<Wide<W>>& epilogue) {
  const Matrices& m = weight.stored.matrices;
  const int64_t width = panels.width, stride = panels.groups * panels.depth;
  const int64_t slab_size = panels.slab_size(), size = panels.slabs() * slab_size;
  const bool constant = weight.constant;
  const bool is_one_panel =
      weight.words && m.groups == 1 && m.columns == width && m.by_input == width;
  const int64_t by_slab = is_one_panel ? panels.block * width : slab_size;
  const int64_t by_offset = is_one_panel ? m.by_offset : panels.matrix_size();
  const Ints key = ints(int(active_isa), m.groups, m.depth, m.columns, m.by_offset, m.by_input,
                        m.by_output, panels.kernels.per_word);
  const W* packed = is_one_panel ? weight.words + m.origin
                    : constant   ? static_cast<const W*>(ctx.recall(weight.stored.data, key))
                                 : nullptr;
  const std::vector<int64_t> before = plan.pairs_before();
  std::vector<int64_t> offsets;
  offsets.reserve(plan.volume);
  for (int64_t k = 0; !packed && k < plan.volume; ++k) {
    if (constant || before[k] < before[k + 1]) offsets.push_back(k);
  }
  const auto pack = [&](const Slab& slab, W* to) {
    if (!offsets.empty()) weight.pack(slab, offsets, to + offsets.front() * by_offset);
  };
  // A large weight would leave the cache before it is used, so each task packs its own slabs.
  if (!packed && (constant || !panels.is_large(plan.order))) {
    W* fresh = constant ? static_cast<W*>(ctx.remember(weight.stored.data, key, size * sizeof(W)))
                        : ctx.scratch<W>(size);
    const Split split(ctx, panels.slabs(), 1 + 2 * kGrain / slab_size);
    parallel_ranges(ctx, split, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) pack(panels.slab(i), fresh + i * slab_size);
    });
    packed = fresh;
  }

  const MicroKernels<W>& set = panels.kernels;
  const Tasks tasks(ctx, plan, panels, before.back());
  // So many tiles meet one slab before the next.
  const int64_t together = panels.is_large(plan.order) ? ceil_div(plan.tiles, tasks.spans) : 1;
  const int64_t sums_size = lesser(together * kTileRows, plan.rows) * width;
  const int64_t own_size = ceil_div(sums_size + (packed ? 0 : slab_size), 16) * 16;
  W* own = ctx.scratch<W>((tasks.spans * tasks.runs > 1 ? ctx.threads : 1) * own_size);
  parallel_tasks(ctx, tasks.spans * tasks.runs, [&](int64_t task, int worker) {
    const int64_t span = task / tasks.runs, run = task % tasks.runs;
    const int64_t span_end = plan.tiles * (span + 1) / tasks.spans;
    const int64_t run_begin = panels.count * run / tasks.runs * panels.blocks;
    const int64_t run_end = panels.count * (run + 1) / tasks.runs * panels.blocks;
    W *own_sums = own + worker * own_size, *own_slab = own_sums + sums_size;
    Prefetcher ahead;
    for (int64_t first = plan.tiles * span / tasks.spans; first < span_end; first += together) {
      const int64_t last = lesser(first + together, span_end);
      for (int64_t index = run_begin; index < run_end; ++index) {
        const Slab slab = panels.slab(index);
        const bool finishes = slab.begin + slab.steps == panels.depth;
        ctx.poll();
        if (!packed) pack(slab, own_slab);
        const W* weights = packed ? packed + index * by_slab : own_slab;
        const W* source = in + slab.group * panels.depth + slab.begin;
        for (int64_t tile = first; tile < last; ++tile) {
          if (packed) {
            ahead.clear();
            if (finishes) prefetch_results(ahead, epilogue, slab, plan, tile);
            if (plan.order && index == run_begin && tile + 1 < span_end) {
              prefetch_tile(ahead, plan, tile + 1, in, stride * sizeof(W), stride * sizeof(W));
            }
            ahead.spread(pairs_in(plan, tile, tile + 1) / set.rows);
          } else if (tile == greater(first, last - kTilesAhead) && index + 1 < run_end) {
            ahead.clear();
            prefetch_slab(ahead, weight.stored, panels.slab(index + 1), set.per_word, offsets);
            ahead.spread(pairs_in(plan, tile, last) / set.rows);
          }
          W* sums = own_sums + (panels.blocks > 1 ? tile - first : 0) * kTileRows * width;
          if (slab.begin == 0) std::fill_n(sums, plan.size(tile) * width, W(0));
          multiply_tile<W>(set,
                           {source, stride, slab.steps, plan.words, plan.lists(tile), plan.volume,
                            weights, by_offset, width, sums},
                           ahead);
          if (finishes) finish_rows(epilogue, sums, width, slab, plan, tile);
        }
      }
    }
  });
}

// For few rows, which would not repay a packed slab: all of them meet one matrix after another, in
// about the order of the weight's memory. A matrix is read where it lies, or else is packed just
// before its use and never leaves the first cache. Each sum has the order of `run_slabs`.
template <class W>
void run_matrices(Context& ctx, const Plan& plan, const Panels<W>& panels, const W* in,
                  const Weight<W>& weight, const Epilogue<Wide<W>>& epilogue) {
  constexpr int64_t kSumsBytes = 256 << 10, kMostPairs = 128;
  const Matrices& m = weight.stored.matrices;
  const MicroKernels<W>& set = panels.kernels;
  const int64_t width = panels.width, panel_size = plan.rows * width;
  const std::vector<int64_t> before = plan.pairs_before();
  const Tasks tasks(ctx, plan, panels, before.back());
  // The sums of a run of panels stay in the second cache.
  const int64_t most = greater<int64_t>(kSumsBytes / sizeof(W) / panel_size, 1);
  const int64_t runs = greater(tasks.runs, ceil_div(panels.count, most));
  const int64_t sums_size = ceil_div(panels.count, runs) * panel_size;
  const int64_t own_size = ceil_div(sums_size + panels.matrix_size(), 16) * 16;
  const int64_t spans = runs >= ctx.threads ? 1 : tasks.spans;
  W* own = ctx.scratch<W>((spans * runs > 1 ? ctx.threads : 1) * own_size);
  parallel_tasks(ctx, spans * runs, [&](int64_t task, int worker) {
    const int64_t span = task / runs, run = task % runs;
    const int64_t first_tile = plan.tiles * span / spans,
                  last_tile = plan.tiles * (span + 1) / spans;
    const int64_t first = panels.count * run / runs, last = panels.count * (run + 1) / runs;
    W *sums = own + worker * own_size, *packed = sums + sums_size;
    const auto sums_of = [&](int64_t panel, int64_t tile) {
      return sums + (panel - first) * panel_size + tile * kTileRows * width;
    };
    const auto next_offset = [&](int64_t k) {
      while (k < plan.volume && before[k] == before[k + 1]) ++k;
      return k;
    };
    std::fill_n(sums, (last - first) * panel_size, W(0));
    std::vector<int64_t> offset(1);
    Prefetcher ahead;
    for (int64_t block = 0; block < panels.blocks; ++block) {
      ctx.poll();
      for (int64_t k = next_offset(0); k < plan.volume; k = next_offset(k + 1)) {
        const int64_t pairs = (before[k + 1] - before[k]) / spans;
        const bool wraps = next_offset(k + 1) == plan.volume;
        ahead.clear();
        if (block + wraps < panels.blocks) {
          Slab whole = panels.slab(first * panels.blocks + block + wraps);
          whole.used = lesser(last * width, panels.columns) - whole.column;
          offset[0] = next_offset(wraps ? 0 : k + 1);
          prefetch_slab(ahead, weight.stored, whole, set.per_word, offset);
          ahead.spread(pairs * (last - first) / set.rows);
        }
        offset[0] = k;
        // Rows that lie whole kilobytes apart evict each other, so many pairs repay a copy.
        const bool repays = pairs > kMostPairs && m.by_input * sizeof(W) % 1024 == 0;
        for (int64_t panel = first; panel < last; ++panel) {
          const Slab slab = panels.slab(panel * panels.blocks + block);
          const bool in_place = weight.words && slab.used == width && !repays;
          if (!in_place) weight.pack(slab, offset, packed);
          const W* matrix = in_place ? weight.words + m.at(k, 0, slab.begin, slab.column) : packed;
          for (int64_t tile = first_tile; tile < last_tile; ++tile) {
            multiply_tile<W>(
                set,
                {in + slab.begin, panels.depth, slab.steps, plan.words, plan.lists(tile) + k, 1,
                 matrix, 0, in_place ? m.by_input : width, sums_of(panel, tile)},
                ahead);
          }
        }
      }
    }
    for (int64_t panel = first; panel < last; ++panel) {
      const Slab slab = panels.slab(panel * panels.blocks);
      for (int64_t tile = first_tile; tile < last_tile; ++tile) {
        finish_rows(epilogue, sums_of(panel, tile), width, slab, plan, tile);
      }
    }
  });
}

template <class W>
void run_tiles(Context& ctx, const Plan& plan, const Panels<W>& panels, const W* in,
               const Weight<W>& weight, const Epilogue<Wide<W>>& epilogue) {
  constexpr int64_t kFewTiles = 4;
  const Matrices& m = weight.stored.matrices;
  // Where the offsets are innermost, each matrix is spread over the whole weight.
  const bool has_matrices = m.groups == 1 && (m.volume == 1 || std::abs(m.by_offset) > 1);
  const bool by_matrices = plan.tiles <= kFewTiles && has_matrices && !weight.constant &&
                           panels.count * panels.blocks > 1;
  (by_matrices ? run_matrices<W> : run_slabs<W>)(ctx, plan, panels, in, weight, epilogue);
}

}  // namespace vx::cpu::conv

// The loop nest of every convolution on the CPU: float or int8, training or frozen.
#pragma once

#include <voxelops/conv/cpu_moments.h>
#include <voxelops/conv/cpu_panels.h>
#include <voxelops/conv/cpu_plan.h>

#include <functional>

namespace vx::cpu::conv {

// How a weight becomes slabs.
template <class W>
struct Packer {
  // Both take the offsets that are needed.
  std::function<void(const Slab&, const std::vector<int64_t>&, W* packed)> pack;
  std::function<void(const Slab&, const std::vector<int64_t>&, Prefetcher&)> prefetch;
};

// `with_element` for the dtypes that go with sums of type W.
template <class W, class F>
void with_element_for(DType dtype, const F& body) {
  with_element(dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (std::is_integral_v<W> || (std::is_same_v<W, Wide<T>> && !std::is_integral_v<T>)) {
      body(element);
    }
  });
}

// The epilogue of one panel of some rows. With a residual or an int8 result it goes a step at a
// time, so that each loop vectorises.
template <class W>
void finish_rows(const Epilogue<Wide<W>>& epilogue, const W* sums, int64_t width, const Slab& slab,
                 const Plan& plan, int64_t tile) {
  using V = Wide<W>;
  constexpr int64_t kCells = 2048;
  alignas(64) V storage[kCells];
  V* values = storage;
  // A row of int8 is too short for a vector loop, so rows are converted end to end in here.
  alignas(64) int8_t byte_storage[kCells];
  int8_t* bytes = byte_storage;
  const Epilogue<V> e = epilogue;
  const float residual_step = e.residual_step(), gain = e.gain();
  const int64_t channel = slab.channel, used = slab.used, count = plan.size(tile);
  int64_t starts[kTileRows];
  for (int64_t r = 0; r < count; ++r) starts[r] = plan.row(tile * kTileRows + r) * e.channels;
  const bool has_steps = e.residual || e.out_dtype == DType::int8;
  with_element_for<W>(e.out_dtype, [&](auto element) {
    using T = decltype(element);
    if constexpr (sizeof(T) > 1) {
      if (has_steps) return;
      for_cells<32, 64>(
          count, used,
          [=, start = +starts, to = static_cast<T*>(e.out) + channel](int64_t r, int64_t c) {
            to[start[r] + c] =
                encoded<T>(e.activation(e.affine(V(sums[r * width + c]), channel + c)), 1);
          });
    }
  });
  for (int64_t done = 0; has_steps && done < count; done += kCells / width) {
    const int64_t rows = lesser(kCells / width, count - done);
    const int64_t* start = starts + done;
    for_cells(rows, used, [=, from = sums + done * width](int64_t r, int64_t c) {
      values[r * used + c] = e.affine(V(from[r * width + c]), channel + c);
    });
    if (e.residual) {
      with_element_for<W>(e.residual_dtype, [&](auto element) {
        const auto* from = static_cast<const decltype(element)*>(e.residual) + channel;
        if constexpr (sizeof(element) == 1) {
          for (int64_t r = 0; r < rows; ++r) memcpy(bytes + r * used, from + start[r], used);
          for_cells(1, rows * used,
                    [=](int64_t, int64_t i) { values[i] += decoded<V>(bytes[i], residual_step); });
        } else {
          for_cells(rows, used, [=](int64_t r, int64_t c) {
            values[r * used + c] += decoded<V>(from[start[r] + c], residual_step);
          });
        }
      });
    }
    with_element_for<W>(e.out_dtype, [&](auto element) {
      using T = decltype(element);
      T* to = static_cast<T*>(e.out) + channel;
      if constexpr (sizeof(T) == 1) {
        for_cells(1, rows * used, [=](int64_t, int64_t i) {
          bytes[i] = encoded<T>(e.activation(values[i]), gain);
        });
        for (int64_t r = 0; r < rows; ++r) memcpy(to + start[r], bytes + r * used, used);
      } else {
        for_cells(rows, used, [=](int64_t r, int64_t c) {
          to[start[r] + c] = encoded<T>(e.activation(values[r * used + c]), gain);
        });
      }
    });
  }
  if constexpr (!std::is_integral_v<W>) {
    if (!e.moments.means) return;
    with_element_for<W>(
        e.out_dtype, [&](auto element) { measure_tile<decltype(element)>(e, slab, plan, tile); });
  }
}

template <class W>
void multiply_tile(const MicroKernels<W>& set, const TileProducts<W>& job, Prefetcher& ahead) {
  if (set.whole_tile) return set.whole_tile(job, ahead);
  const auto* kernels = set.run && job.steps % set.run == 0 ? set.unrolled : set.general;
  for (int64_t k = 0; k < job.volume; ++k) {
    if (job.lists[k] == job.lists[k + 1]) continue;
    set.cover(job.lists[k + 1] - job.lists[k], [&](int height, int blocks, int pair) {
      ahead.beside(blocks, [&](int count, int first) {
        kernels[height - 1](job.in, job.stride, job.pairs + job.lists[k] + pair + first * height,
                            count, job.steps, job.weights + k * job.by_offset, job.sums);
      });
    });
  }
}

// Lists what `finish_rows` will write and read.
template <class V>
void prefetch_results(Prefetcher& ahead, const Epilogue<V>& e, const Slab& slab, const Plan& plan,
                      int64_t tile) {
  for (const auto& [data, dtype] : {std::pair<const void*, DType>{e.out, e.out_dtype},
                                    std::pair<const void*, DType>{e.residual, e.residual_dtype}}) {
    if (!data) continue;
    int64_t size;
    with_element(dtype, [&](auto element) { size = sizeof(element); });
    prefetch_tile(ahead, plan, tile, static_cast<const char*>(data) + slab.channel * size,
                  e.channels * size, slab.used * size);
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

// `constant` is the weight if its packed form may be kept, and `key` tells its readings apart.
// `ready` is the weight if it is one panel as it lies, [offset][word][column], and needs no
// packing.
template <class W>
void run_tiles(Context& ctx, const Plan& plan, const Panels<W>& panels, const W* in,
               const Packer<W>& packer, const void* constant, const Ints& key,
               const Epilogue<Wide<W>>& epilogue, const W* ready = nullptr) {
  const int64_t width = panels.width, stride = panels.groups * panels.depth;
  const int64_t slab_size = panels.slab_size(), size = panels.slabs() * slab_size;
  const std::vector<int64_t> before = plan.pairs_before();
  const W* packed = constant && !ready ? static_cast<const W*>(ctx.recall(constant, key)) : ready;
  const int64_t by_slab = ready ? panels.block * width : slab_size;
  const int64_t by_offset = ready ? panels.depth * width : panels.matrix_size();
  std::vector<int64_t> offsets;
  offsets.reserve(plan.volume);
  for (int64_t k = 0; !packed && k < plan.volume; ++k) {
    if (constant || before[k] < before[k + 1]) offsets.push_back(k);
  }
  // A large weight would leave the cache before it is used, so each task packs its own slabs.
  if (!packed && (constant || !panels.is_large(plan.order))) {
    W* fresh = constant ? static_cast<W*>(ctx.remember(constant, key, size * sizeof(W)))
                        : ctx.scratch<W>(size);
    const Split split(ctx, panels.slabs(), 1 + 2 * kGrain / slab_size);
    parallel_ranges(ctx, split, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        packer.pack(panels.slab(i), offsets, fresh + i * slab_size);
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
        if (!packed) packer.pack(slab, offsets, own_slab);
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
            packer.prefetch(panels.slab(index + 1), offsets, ahead);
            ahead.spread(pairs_in(plan, tile, last) / set.rows);
          }
          W* sums = own_sums + (panels.blocks > 1 ? tile - first : 0) * kTileRows * width;
          if (slab.begin == 0) std::fill_n(sums, plan.size(tile) * width, W(0));
          multiply_tile<W>(set,
                           {source, stride, slab.steps, plan.words, plan.lists(tile), plan.volume,
                            weights, by_offset, sums},
                           ahead);
          if (finishes) finish_rows(epilogue, sums, width, slab, plan, tile);
        }
      }
    }
  });
}

// All that a packed weight depends on, besides its values.
template <class W>
Ints packing_key(const Matrices& m, const Panels<W>& panels) {
  return ints(int(active_isa), m.groups, m.depth, m.columns, m.by_offset, m.by_input, m.by_output,
              panels.kernels.per_word);
}

}  // namespace vx::cpu::conv

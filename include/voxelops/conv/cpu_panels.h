// The operands of the CPU's micro-kernels.
#pragma once

#include <voxelops/conv/cpu_copies.h>
#include <voxelops/conv/cpu_plan.h>
#include <voxelops/conv/matrices.h>

namespace vx::cpu::conv {

// A slab of a large weight serves this many tiles of rows before the next slab is touched.
constexpr int64_t kSpan = 16;
// The next slab is fetched beside the last few of them.
constexpr int64_t kTilesAhead = 4;

// The weights between a run of input words and one panel of output channels, at every offset.
struct Slab {
  int64_t group;
  int64_t begin, steps;           // words, within the group
  int64_t column, channel, used;  // the first output within the group and among all; how many
};

// The output channels of each group are cut into panels as wide as the micro-kernels, and its input
// channels into blocks, so that one matrix stays in the first cache and one slab in the second.
// Packed weights are [panel][block][offset][word][column].
template <class W>
struct Panels {
  static constexpr int64_t kMatrixBytes = 18 << 10, kLargeBytes = 512 << 10;

  MicroKernels<W> kernels;
  int64_t volume, groups, columns, width, per_group, count;
  int64_t depth, block, blocks;  // the first two in words

  Panels(const std::vector<MicroKernels<W>>& choices, const Matrices& matrices)
      : kernels(best_width(choices, matrices.columns)),
        volume(matrices.volume),
        groups(matrices.groups),
        columns(matrices.columns),
        width(kernels.width),
        per_group(ceil_div(columns, width)),
        count(groups * per_group),
        depth(ceil_div(matrices.depth, kernels.per_word)),
        block(lesser(depth, ceil_div(depth, 16 * ceil_div(depth, most_steps(width))) * 16)),
        blocks(ceil_div(depth, block)) {}

  static int64_t most_steps(int64_t width) {
    return lesser<int64_t>(kMaxSteps, kMatrixBytes / sizeof(W) / width / 16 * 16);
  }

  int64_t slabs() const { return count * blocks; }
  Slab slab(int64_t index) const {
    const int64_t panel = index / blocks, begin = index % blocks * block;
    const int64_t group = panel / per_group, column = panel % per_group * width;
    return {group,
            begin,
            lesser(block, depth - begin),
            column,
            group * columns + column,
            lesser(width, columns - column)};
  }

  // The spare row is for biased kernels. It also keeps the offsets of one channel out of each
  // other's cache set.
  int64_t matrix_size() const { return (block + 1) * width; }
  int64_t slab_size() const { return volume * matrix_size(); }
  // Scattered rows cost more to fetch again than weights do.
  bool is_large(bool scattered) const {
    return slabs() * slab_size() * int64_t(sizeof(W)) > kLargeBytes * (scattered ? 8 : 1);
  }
};

// Runs `body(word, first column, columns)` over a slab, for a weight whose offsets are contiguous.
// Columns that lie far apart go sixteen at a time, or the processor loses track of their streams.
template <class F>
void for_strips(const Matrices& m, const Slab& slab, const F& body) {
  for (int64_t j = 0, count; j < slab.used; j += count) {
    count = m.by_output > m.by_input && slab.used - j >= 32 ? 16 : slab.used - j;
    for (int64_t c = 0; c < slab.steps; ++c) body(c, j, count);
  }
}

// Transposes along whichever axis of the weight is contiguous. `along` reads words that follow each
// other in the input channels, and `across` those that do so on another axis.
template <class T, class W, class Along, class Across>
void pack_slab(const T* weight, const Matrices& m, const Panels<W>& panels, const Slab& slab,
               const std::vector<int64_t>& offsets, W* packed, Along along, Across across) {
  const int64_t width = panels.width, used = slab.used, size = panels.matrix_size();
  const int64_t by_word = m.by_input * Along::kUnit;
  const T* corner = weight + m.at(0, slab.group, slab.begin * Along::kUnit, slab.column);
  const auto from = [&](int64_t k) { return corner + k * m.by_offset; };
  const auto to = [&](int64_t k) { return packed + (k - offsets.front()) * size; };
  const int64_t reach = offsets.back() - offsets.front() + 1;
  if (m.by_input == 1) {
    for (const int64_t k : offsets) {
      transpose(along, from(k), m.by_output, to(k), width, used, slab.steps);
    }
  } else if (std::abs(m.by_offset) == 1 && m.by_output > 1 && 4 * int64_t(offsets.size()) > reach) {
    const int64_t lowest = m.by_offset < 0 ? offsets.back() : offsets.front();
    for_strips(m, slab, [&](int64_t c, int64_t j, int64_t count) {
      transpose(across, from(lowest) + c * by_word + j * m.by_output, m.by_output,
                to(lowest) + c * width + j, m.by_offset * size, count, reach);
    });
  } else if (m.by_output == 1) {
    for (const int64_t k : offsets) {
      for_cells(slab.steps, used, [=, source = from(k), matrix = to(k)](int64_t c, int64_t j) {
        matrix[c * width + j] = across(source + c * by_word + j);
      });
    }
  } else {
    for (int64_t c = 0; c < slab.steps; ++c) {
      for (const int64_t k : offsets) {
        transpose(across, from(k) + c * by_word, m.by_output, to(k) + c * width, 0, used, 1);
      }
    }
  }
  for (int64_t c = 0; used < width && c < slab.steps; ++c) {
    for (const int64_t k : offsets) {
      std::fill_n(to(k) + c * width + used, width - used, W(0));
    }
  }
}

// A weight of any dtype, as its caller holds it.
struct Stored {
  const void* data;
  int64_t element_bytes;
  const Matrices& matrices;
};

// Lists the part of a weight that holds a slab, at these offsets at least.
inline void prefetch_slab(Prefetcher& ahead, const Stored& weight, const Slab& slab, int per_word,
                          const std::vector<int64_t>& offsets) {
  const Matrices& m = weight.matrices;
  const int64_t first = slab.begin * per_word, bytes = weight.element_bytes;
  const int64_t inputs = lesser(slab.steps * per_word, m.depth - first);
  const bool by_outputs = m.by_output > m.by_input;
  const int64_t runs = by_outputs ? slab.used : inputs, length = by_outputs ? inputs : slab.used;
  const auto add = [&](int64_t k, int64_t elements) {
    ahead.add(
        static_cast<const char*>(weight.data) + m.at(k, slab.group, first, slab.column) * bytes,
        elements * bytes, runs, greater(m.by_output, m.by_input) * bytes);
  };
  if (std::abs(m.by_offset) == 1) return add(m.by_offset < 0 ? m.volume - 1 : 0, length * m.volume);
  for (const int64_t k : offsets) add(k, length);
}

inline int64_t pairs_in(const Plan& plan, int64_t first_tile, int64_t last_tile) {
  return plan.lists(last_tile - 1)[plan.volume] - plan.lists(first_tile)[0];
}

// Lists `bytes` of each of a tile's rows in a matrix.
inline void prefetch_tile(Prefetcher& ahead, const Plan& plan, int64_t tile, const void* matrix,
                          int64_t row_bytes, int64_t bytes) {
  const int64_t count = plan.size(tile), together = plan.order ? 1 : count;
  for (int64_t r = 0; r < count; r += together) {
    ahead.add(static_cast<const char*>(matrix) + plan.row(tile * kTileRows + r) * row_bytes, bytes,
              together, row_bytes);
  }
}

// The features as [row][group][word], where a word is one or more channels of type Lane.
template <class W, class Lane, class T, class Sum = W>
const W* as_words(Context& ctx, In<T> features, const Panels<Sum>& panels) {
  const int64_t lines = features.dim(0) * panels.groups, given = features.dim(1) / panels.groups;
  const int64_t lanes = panels.depth * panels.kernels.per_word;
  if (std::is_same_v<T, Lane> && lanes == given && uintptr_t(features.data) % sizeof(W) == 0) {
    return reinterpret_cast<const W*>(features.data);
  }
  const auto lane = [](T value) {
    if constexpr (std::is_same_v<Lane, uint8_t>) {
      return Lane(value + 128);
    } else {
      return Lane(value);
    }
  };
  const T* from = features;
  Lane* to = ctx.scratch<Lane>(lines * lanes);
  if (lanes == given) {
    for_each(ctx, lines * lanes, [=](int64_t i) { to[i] = lane(from[i]); }, 8 * kGrain);
  } else {
    parallel_ranges(ctx, Split(ctx, lines), [=](int64_t, int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        std::transform(from + line * given, from + (line + 1) * given, to + line * lanes, lane);
        std::fill(to + line * lanes + given, to + (line + 1) * lanes, lane(T()));
      }
    });
  }
  return reinterpret_cast<const W*>(to);
}

}  // namespace vx::cpu::conv

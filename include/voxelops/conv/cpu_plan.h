// A table as the CPU's kernels read it: for each tile of output rows, a list of pairs for each
// offset.
#pragma once

#include <voxelops/conv/microkernel.h>
#include <numeric>

namespace vx::cpu::conv {

constexpr int64_t kTileRows = 256;

// The words hold, for each tile, where each of its K lists starts and where the last ends. The
// lists follow, with spare entries after each tile's. Entries that are no input rows are left out.
class Plan {
 public:
  int64_t rows, volume, tiles;
  const int64_t* words;

  Plan(Context& ctx, In<int32_t> table, int64_t inputs)
      : rows(table.dim(0)), volume(table.dim(1)), tiles(ceil_div(rows, kTileRows)) {
    const Ints key = ints(rows, volume, inputs);
    words = static_cast<const int64_t*>(ctx.recall(table, key));
    if (words) return;
    const std::vector<int64_t> starts = tile_starts(ctx, table, inputs);
    auto* fresh = static_cast<int64_t*>(ctx.remember(table, key, starts.back() * sizeof(int64_t)));
    parallel_tasks(ctx, tiles, [&](int64_t tile, int) {
      list_pairs(table, uint32_t(inputs), tile, starts[tile], fresh);
    });
    words = fresh;
  }

  int64_t size(int64_t tile) const { return lesser(kTileRows, rows - tile * kTileRows); }
  const int64_t* lists(int64_t tile) const { return words + tile * (volume + 1); }

  // The number of pairs before each offset, then of all.
  std::vector<int64_t> pairs_before() const {
    std::vector<int64_t> before(volume + 1, 0);
    for (int64_t tile = 0; tile < tiles; ++tile) {
      for (int64_t k = 0; k <= volume; ++k) before[k] += lists(tile)[k] - lists(tile)[0];
    }
    return before;
  }

 private:
  // Where each tile's lists begin, then the plan's size.
  std::vector<int64_t> tile_starts(Context& ctx, In<int32_t> table, int64_t inputs) const {
    std::vector<int64_t> starts(tiles + 1, tiles * (volume + 1));
    for_each(
        ctx, tiles,
        [=, sizes = starts.data() + 1](int64_t tile) {
          const int32_t* entries = table + tile * kTileRows * volume;
          const int64_t count = size(tile) * volume;
          int32_t live = 0;
          for (int64_t j = 0; j < count; ++j) live += uint32_t(entries[j]) < uint32_t(inputs);
          sizes[tile] = live + kSparePairs;
        },
        16);
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    return starts;
  }

  void list_pairs(const int32_t* table, uint32_t inputs, int64_t tile, int64_t at,
                  int64_t* out) const {
    const int64_t offsets = volume, count = size(tile);
    int64_t* starts = out + tile * (offsets + 1);
    for (int64_t k = 0; k < offsets; ++k) {
      starts[k] = at;
      const int32_t* column = table + tile * kTileRows * offsets + k;
#pragma GCC unroll 4
      for (int64_t r = 0; r < count; ++r) {
        const int32_t input = column[r * offsets];
        out[at] = make_pair(input, r);
        at += uint32_t(input) < inputs;
      }
    }
    starts[offsets] = at;
    std::fill_n(out + at, kSparePairs, 0);
  }
};

}  // namespace vx::cpu::conv

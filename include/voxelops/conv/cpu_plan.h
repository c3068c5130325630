// A table as the CPU's kernels read it: for each tile of output rows, a list of pairs for each
// offset.
#pragma once

#include <voxelops/conv/cpu_patches.h>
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
  const int32_t* order = nullptr;  // the rows, tile by tile, unless they are in their own order

  // `row_bytes` is the size of an input row.
  Plan(Context& ctx, In<int32_t> table, int64_t inputs, int64_t row_bytes)
      : rows(table.dim(0)), volume(table.dim(1)), tiles(ceil_div(rows, kTileRows)) {
    if (is_scattered(table, inputs, row_bytes)) order = patches(ctx, table);
    const Ints key = ints(rows, volume, inputs, order != nullptr);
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
  int64_t row(int64_t place) const { return order ? order[place] : place; }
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
  const int32_t* patches(Context& ctx, In<int32_t> table) const {
    const Ints key = ints(rows, volume);
    if (const void* known = ctx.recall(table, key)) return static_cast<const int32_t*>(known);
    auto* fresh = static_cast<int32_t*>(ctx.remember(table, key, rows * sizeof(int32_t)));
    order_by_patches(ctx, table, kTileRows, fresh);
    return fresh;
  }

  // Where each tile's lists begin, then the plan's size.
  std::vector<int64_t> tile_starts(Context& ctx, In<int32_t> table, int64_t inputs) const {
    std::vector<int64_t> starts(tiles + 1, tiles * (volume + 1));
    for_each(
        ctx, tiles,
        [=, sizes = starts.data() + 1](int64_t tile) {
          const int64_t runs = order ? size(tile) : 1, count = size(tile) / runs * volume;
          int32_t live = 0;
          for (int64_t run = 0; run < runs; ++run) {
            const int32_t* entries = table + row(tile * kTileRows + run) * volume;
            for (int64_t j = 0; j < count; ++j) live += uint32_t(entries[j]) < uint32_t(inputs);
          }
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
    const int32_t* entries = table + tile * kTileRows * offsets;
    std::vector<int32_t> gathered(order ? count * offsets : 0);
    for (int64_t r = 0; order && r < count; ++r) {
      std::copy_n(table + row(tile * kTileRows + r) * offsets, offsets, &gathered[r * offsets]);
    }
    if (order) entries = gathered.data();
    for (int64_t k = 0; k < offsets; ++k) {
      starts[k] = at;
      const int32_t* column = entries + k;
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

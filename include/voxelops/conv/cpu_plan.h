// A table as the CPU's kernels read it: for each tile of output rows, a list of pairs for each
// offset.
#pragma once

#include <voxelops/conv/cpu_patches.h>
#include <voxelops/conv/microkernel.h>
#include <voxelops/cpu/bits.h>
#include <numeric>

namespace vx::cpu::conv {

constexpr int64_t kTileRows = 256;

// Bit r of `masks[k]` says whether `rows[r][k]` is an input row. A vector holds offsets of one row,
// so nothing is transposed, and the last vector may overlap the one before.
template <int Lanes>
VX_FN void mark_band(const int32_t* const* rows, int count, int64_t offsets, uint32_t inputs,
                     uint32_t* masks) {
  if constexpr (Lanes > 1) {
    constexpr int kFewer = Lanes > 4 ? Lanes / 2 : 1;
    if (offsets < Lanes) return mark_band<kFewer>(rows, count, offsets, inputs, masks);
  }
  typedef uint32_t Vector __attribute__((vector_size(4 * Lanes)));
  for (int64_t done = 0; done < offsets; done += Lanes) {
    const int64_t k = lesser(done, offsets - Lanes);
    Vector bits{}, entries;
#pragma GCC unroll 4
    for (int r = 0; r < count; ++r) {
      memcpy(&entries, rows[r] + k, sizeof(entries));
      bits = bits >> 1 | ((entries - inputs) & ~entries & 0x80000000u);
    }
    bits >>= 32 - count;
    memcpy(masks + k, &bits, sizeof(bits));
  }
}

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
    uint32_t* masks = ctx.scratch<uint32_t>(tiles * kBands * volume);
    std::vector<int64_t> starts(tiles + 1, tiles * (volume + 1));
    const Split split(ctx, tiles, 1 + 4 * kGrain / (kTileRows * volume + 1));
    parallel_ranges(ctx, split, [&](int64_t, int64_t begin, int64_t end) {
      // Backwards: a new table's end is still in the cache, and the listing then finds its start.
      for (int64_t tile = end - 1; tile >= begin; --tile) {
        starts[tile + 1] = mark_links(table, uint32_t(inputs), tile, masks) + kSparePairs;
      }
    });
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    auto* fresh = static_cast<int64_t*>(ctx.remember(table, key, starts.back() * sizeof(int64_t)));
    parallel_ranges(ctx, split, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        list_pairs(table, masks, tile, starts[tile], fresh);
      }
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
  // A band is the 32 rows of one mask.
  static constexpr int kBands = kTileRows / 32;

  const int32_t* patches(Context& ctx, In<int32_t> table) const {
    const Ints key = ints(rows, volume);
    if (const void* known = ctx.recall(table, key)) return static_cast<const int32_t*>(known);
    auto* fresh = static_cast<int32_t*>(ctx.remember(table, key, rows * sizeof(int32_t)));
    order_by_patches(ctx, table, kTileRows, fresh);
    return fresh;
  }

  // Asks for the table's rows at some places, if there are such.
  VX_FN void prefetch_rows(const int32_t* table, int64_t begin, int64_t count) const {
    const int64_t end = lesser(begin + count, rows), run = order ? 1 : count;
    for (int64_t place = begin; 0 <= place && place < end; place += run) {
      const int32_t* entries = table + row(place) * volume;
      const int64_t length = lesser(run, end - place) * volume;
      for (int64_t j = 0; j < length; j += 16) __builtin_prefetch(entries + j, 0, 2);
      __builtin_prefetch(entries + length - 1, 0, 2);
    }
  }

  // Writes each band's mask of live rows for each offset, and returns the tile's number of pairs.
  int64_t mark_links(const int32_t* table, uint32_t inputs, int64_t tile, uint32_t* masks) const {
    int64_t pairs = 0;
    simd([=, plan = *this, &pairs](auto isa) {
      const int64_t offsets = plan.volume, count = plan.size(tile);
      uint32_t* own = masks + tile * kBands * offsets;
      for (int64_t band = 0; band * 32 < count; ++band) {
        const int size = int(lesser<int64_t>(32, count - band * 32));
        const int32_t* rows[32];
        for (int r = 0; r < size; ++r) {
          rows[r] = table + plan.row(tile * kTileRows + band * 32 + r) * offsets;
        }
        plan.prefetch_rows(table, (tile - 1) * kTileRows + band * 32, 32);
        constexpr int kLanes = isa() >= Isa::avx512 ? 16 : isa() >= Isa::avx2 ? 8 : 4;
        mark_band<kLanes>(rows, size, offsets, inputs, own + band * offsets);
      }
      int64_t live = 0;
      for (int64_t j = 0; j < ceil_div(count, 32) * offsets; ++j)
        live += __builtin_popcount(own[j]);
      pairs = live;
    });
    return pairs;
  }

  void list_pairs(const int32_t* table, const uint32_t* masks, int64_t tile, int64_t first,
                  int64_t* out) const {
    simd([=, plan = *this](auto isa) {
      const int64_t offsets = plan.volume, count = plan.size(tile), bands = ceil_div(count, 32);
      const uint32_t* own = masks + tile * kBands * offsets;
      const int64_t share = ceil_div(kTileRows, greater<int64_t>(offsets, 1));
      int64_t at = first, *starts = out + tile * (offsets + 1);
      const int32_t* entries[kTileRows];
      for (int64_t r = 0; r < count; ++r)
        entries[r] = table + plan.row(tile * kTileRows + r) * offsets;
      for (int64_t k = 0; k < offsets; ++k) {
        starts[k] = at;
        plan.prefetch_rows(table, (tile + 1) * kTileRows + k * share, share);
        int32_t live[kTileRows + kListSlack], *end = live;
        for (int band = 0; band < bands; ++band) {
          end = list_bits(isa, own[band * offsets + k], band * 32, end);
        }
#pragma GCC unroll 4
        for (const int32_t* r = live; r < end; ++r) out[at++] = make_pair(entries[*r][k], *r);
      }
      starts[offsets] = at;
      std::fill_n(out + at, kSparePairs, 0);
    });
  }
};

}  // namespace vx::cpu::conv

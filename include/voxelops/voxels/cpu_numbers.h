// Numbers the voxels by first appearance, in short loops that have no branch on the data.
#pragma once

#include <voxelops/cpu/bits.h>
#include <voxelops/cpu/primitives.h>

namespace vx::cpu::voxels {

// The points whose intermediate values stay in the first cache between two loops.
constexpr int kBlock = 512;

// A table with one try for each key. A slot holds the first point that came to it, above the low
// bits of its key's hash. The hash is one-to-one and the slot gives its other bits, so the entry
// alone tells a later point whether it has the same key.
template <class K>
struct Claims {
  using U = std::make_unsigned_t<K>;
  static constexpr int kBits = 8 * sizeof(K);

  static int64_t slots_for(int64_t points) {
    return greater(int64_t(1) << bit_width(points), points * 3 / 2);
  }

  // Writes the first point with each key in [begin, end), or -1 for the absent key. Points whose
  // slot another key has taken are listed in `lost` instead, and their number is returned.
  static int64_t settle(const K* keys, K absent, int64_t begin, int64_t end, U* table,
                        int32_t* first, int32_t* lost) {
    if (begin == end) return 0;
    const uint32_t slots = uint32_t(slots_for(end - begin));
    const int shift = kBits - bit_width(end - begin);
    memset(table, 0xff, slots * sizeof(U));
    int64_t count = 0;
    simd([=, &count](auto isa) {
      constexpr U kGolden = U(0x9e3779b97f4a7c15 >> (64 - kBits));
      const U low = (U(1) << shift) - 1;
      int32_t* next = lost;
      uint32_t homes[kBlock];
      U entries[kBlock], owners[kBlock];
      for (int64_t base = begin; base < end; base += kBlock) {
        const int size = int(lesser<int64_t>(kBlock, end - base));
        for (int j = 0; j < size; ++j) {
          const U hash = U(keys[base + j]) * kGolden;
          homes[j] = home_slot(uint32_t(hash >> (kBits - 32)), slots);
          entries[j] = (U(base - begin) + j) << shift | (hash & low);
        }
#pragma GCC unroll 4
        for (int j = 0; j < size; ++j) {
          owners[j] = table[homes[j]] = lesser(table[homes[j]], entries[j]);
        }
        for (int j = 0; j < size; ++j) {
          const int32_t owner = int32_t(begin) + int32_t(owners[j] >> shift);
          first[base + j] = keys[base + j] == absent ? -1 : owner;
        }
        const auto is_lost = [&](int64_t i) {
          return (keys[i] != absent) & (((owners[i - base] ^ entries[i - base]) & low) != 0);
        };
        next = list_where(isa, base, base + size, is_lost, next);
      }
      count = next - lost;
    });
    return count;
  }
};

// first[i] is the lowest position with the key of point i, or -1 for the absent key. To spare the
// caches it works in memory that is needed later anyway: `lost` has twice the room of a list of all
// points, and `spare` eight bytes for each.
template <class K>
void first_points(Context& ctx, const K* keys, K absent, const Ragged& clouds, int32_t* first,
                  int32_t* lost, void* spare) {
  using U = typename Claims<K>::U;
  const int64_t n = clouds.rows;
  int64_t largest = 0;
  for (int64_t cloud = 0; cloud < clouds.parts; ++cloud) {
    largest = greater(largest, clouds.end(cloud) - clouds.begin(cloud));
  }
  // A table past the caches loses to partitions, which all threads can share too.
  if (largest >= (ctx.threads > 1 ? 1 << 19 : 1 << 22)) {
    first_occurrence(ctx, keys, n, first);
    return for_each(ctx, n, [=](int64_t i) { first[i] = keys[i] == absent ? -1 : first[i]; });
  }

  const Split split(ctx, clouds.parts, 1 + kGrain * clouds.parts / (n + 1));
  const int64_t slots = Claims<K>::slots_for(largest);
  const bool fits = split.parts * slots * int64_t(sizeof(U)) <= 8 * n;
  U* tables = fits ? static_cast<U*>(spare) : ctx.scratch<U>(split.parts * slots);
  std::vector<int64_t> counts(split.parts, 0);
  const auto list_of = [&](int64_t part) {
    return lost + clouds.begin(split.begin(part)) + part * kListSlack;
  };
  parallel_ranges(ctx, split, [&](int64_t part, int64_t begin, int64_t end) {
    for (int64_t cloud = begin; cloud < end; ++cloud) {
      counts[part] += Claims<K>::settle(keys, absent, clouds.begin(cloud), clouds.end(cloud),
                                        tables + part * slots, first, list_of(part) + counts[part]);
    }
  });
  int64_t count = counts[0];
  for (int part = 1; part < split.parts; count += counts[part++]) {
    memmove(lost + count, list_of(part), counts[part] * sizeof(int32_t));
  }

  // The points of one key are all lost or none, so these settle it among themselves.
  K* rest = ctx.scratch<K>(count);
  int32_t* found = ctx.scratch<int32_t>(count);
  for_each(ctx, count, [=](int64_t j) { rest[j] = keys[lost[j]]; }, 8 * kGrain);
  first_occurrence(ctx, rest, count, found);
  for_each(ctx, count, [=](int64_t j) { first[lost[j]] = lost[found[j]]; }, 8 * kGrain);
}

// The points that open a voxel, and those that come to an open one. Both lists ascend.
struct Numbering {
  const int32_t *openers, *joiners;
  int64_t voxels, joined;
};

// Also writes each point's voxel. A point that joins a voxel past the limit has none.
template <class K>
Numbering number_voxels(Context& ctx, const K* keys, K absent, const Ragged& clouds,
                        int64_t max_voxels, int64_t* point_voxel) {
  const int64_t room = clouds.rows + kListSlack;
  int32_t *first = ctx.scratch<int32_t>(3 * room), *openers = first + room;
  int32_t* joiners = openers + room;
  first_points(ctx, keys, absent, clouds, first, openers, point_voxel);
  Numbering result{openers, joiners, 0, 0};
  simd([=, &result](auto isa) {
    const auto opens = [=](int64_t i) { return first[i] == int32_t(i); };
    const auto joins = [=](int64_t i) { return uint32_t(first[i]) < uint32_t(i); };
    int64_t voxel = 0;
    int32_t* joiner = joiners;
    for (int64_t cloud = 0; cloud < clouds.parts; ++cloud) {
      const int64_t end = clouds.end(cloud), limit = voxel + max_voxels;
      for (int64_t base = clouds.begin(cloud); base < end; base += kBlock) {
        const int64_t stop = lesser(base + kBlock, end);
        const int64_t opened =
            lesser<int64_t>(list_where(isa, base, stop, opens, openers + voxel) - openers, limit);
        const int32_t* joined = list_where(isa, base, stop, joins, joiner);
        for (int64_t i = base; i < stop; ++i) point_voxel[i] = -1;
#pragma GCC unroll 4
        for (; voxel < opened; ++voxel) point_voxel[openers[voxel]] = voxel;
#pragma GCC unroll 4
        for (; joiner < joined; ++joiner) point_voxel[*joiner] = point_voxel[first[*joiner]];
      }
    }
    result.voxels = voxel;
    result.joined = joiner - joiners;
  });
  return result;
}

}  // namespace vx::cpu::voxels

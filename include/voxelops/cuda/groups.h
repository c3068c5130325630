// Float reductions without atomics: group items by destination, then reduce in a fixed order.
#pragma once

#include <voxelops/cuda/primitives.h>

namespace vx::cuda {

// Group g holds items order[starts[g]] to order[starts[g + 1] - 1], ascending.
struct Groups {
  int64_t items, count;
  const int32_t* order;
  const int32_t* group_at;  // the group of each position in `order`; `count` for a skipped item
  const int32_t* starts;
};

// Items whose index is outside [0, count) are skipped. I is int32_t or int64_t.
template <class I>
Groups group_by(Context& ctx, const I* index, int64_t items, int64_t count);

// One launch of a `Reduction`, in `codegen/core/rows.py`. Its rows are the aligned runs of
// `1 << bits` positions in the groups' order, or without `written` the groups themselves.
template <class A>
struct Runs {
  static constexpr int kShortBits = 8, kLongBits = 16;
  static constexpr uint32_t kShort = 1 << kShortBits, kLong = 1 << kLongBits;
  const A *shorts, *longs;  // the totals of earlier launches, or null
  A* written;
  int bits;

  // The row's positions. False for a run that no single group holds.
  __device__ bool span(const Groups& groups, uint32_t row, uint32_t& begin, uint32_t& end) const {
    if (!written) {
      begin = groups.starts[row];
      end = groups.starts[row + 1];
      return true;
    }
    begin = row << bits;
    end = (row + 1) << bits;
    const int32_t group = groups.group_at[begin];
    return group < groups.count && group == groups.group_at[end - 1];
  }

  // The totals of the longest run from `next` that ends by `end`, or null. It moves `next` past it.
  __device__ const A* take(uint32_t& next, uint32_t end, uint64_t channels) const {
    if (end - next < kShort || next % kShort || !shorts) return nullptr;
    const bool is_long = longs && next % kLong == 0 && end - next >= kLong;
    const int shift = is_long ? kLongBits : kShortBits;
    const A* totals = (is_long ? longs : shorts) + (next >> shift) * channels;
    next += 1 << shift;
    return totals;
  }

  // Where the next run could begin.
  __device__ uint32_t boundary(uint32_t next, uint32_t end) const {
    return min(end, (next | (kShort - 1)) + 1);
  }
};

// Calls `launch(rows, runs)` for the short runs, the long runs and the groups.
template <class A, class Launch>
void for_each_level(Context& ctx, const Groups& groups, int64_t channels, const Launch& launch) {
  const int64_t short_count = groups.items >> Runs<A>::kShortBits;
  const int64_t long_count = groups.items >> Runs<A>::kLongBits;
  A* shorts = ctx.scratch<A>((short_count + long_count) * channels);
  A* longs = shorts + short_count * channels;
  launch(short_count, Runs<A>{nullptr, nullptr, shorts, Runs<A>::kShortBits});
  launch(long_count, Runs<A>{shorts, nullptr, longs, Runs<A>::kLongBits});
  launch(groups.count, Runs<A>{shorts, longs, nullptr, 0});
}

}  // namespace vx::cuda

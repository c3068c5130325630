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

// Calls `store(group, channel, total)` with the `combine` of `load(item, channel)` over each
// group's items, left to right from `identity`. Runs of 256 and of 65,536 items within one group
// are reduced first, in parallel, so a crowded group does not fall to one thread.
template <class A, class Load, class Combine, class Store>
struct GroupReduction {
  static constexpr int kRunBits = 8, kLevels = 2;
  Groups groups;
  int64_t channels;
  A identity;
  Load load;
  Combine combine;
  Store store;
  A* runs[kLevels];
  int level;  // the level of runs being written; kLevels for the groups themselves

  __device__ A reduce(int64_t at, int64_t end, int64_t channel) const {
    A total = identity;
    while (at < end) {
      int64_t step = 1;
      const A* run = nullptr;
      VX_UNROLL
      for (int below = 0; below < kLevels; ++below) {
        const int bits = kRunBits * (below + 1);
        if (below < level && at % (1 << bits) == 0 && at + (1 << bits) <= end) {
          step = 1 << bits;
          run = runs[below] + (at >> bits) * channels + channel;
        }
      }
      total = combine(total, run ? *run : A(load(int64_t(groups.order[at]), channel)));
      at += step;
    }
    return total;
  }

  __device__ void operator()(int64_t i) const {
    const int64_t row = i / channels, channel = i % channels;
    if (level == kLevels) {
      return store(row, channel, reduce(groups.starts[row], groups.starts[row + 1], channel));
    }
    const int bits = kRunBits * (level + 1);
    const int64_t begin = row << bits, end = (row + 1) << bits;
    const int32_t group = groups.group_at[begin];
    if (group < groups.count && group == groups.group_at[end - 1]) {
      (level == 0 ? runs[0] : runs[1])[i] = reduce(begin, end, channel);
    }
  }
};

template <class A, class Load, class Combine, class Store>
void reduce_groups(Context& ctx, const Groups& groups, int64_t channels, A identity,
                   const Load& load, const Combine& combine, const Store& store) {
  using Reduction = GroupReduction<A, Load, Combine, Store>;
  Reduction pass{groups, channels, identity, load, combine, store, {}, 0};
  for (; pass.level < Reduction::kLevels; ++pass.level) {
    const int64_t size = (groups.items >> (Reduction::kRunBits * (pass.level + 1))) * channels;
    pass.runs[pass.level] = ctx.scratch<A>(size);
    for_each(ctx, size, pass);
  }
  for_each(ctx, groups.count * channels, pass);
}

struct Plus {
  template <class A>
  VX_FN A operator()(A a, A b) const {
    return a + b;
  }
};

}  // namespace vx::cuda

// Items grouped by destination on the CPU, as `cuda/groups.h` groups them.
#pragma once

#include <voxelops/cpu/runtime.h>

namespace vx::cpu {

// Group g holds items order[starts[g]] to order[starts[g + 1] - 1], ascending. Skipped items
// follow.
struct Groups {
  int64_t items, count;
  const int32_t* order;
  const int32_t* starts;
};

// Items whose index is outside [0, count) are skipped.
inline Groups group_by(Context& ctx, const int32_t* index, int64_t items, int64_t count) {
  int32_t* order = ctx.scratch<int32_t>(items + count + 3);
  int32_t* starts = order + items;
  const auto group = [=](int64_t i) { return lesser<uint64_t>(int64_t(index[i]), count); };
  // A counting sort. Group g's cursor is starts[g + 1], which ends as the next group's start.
  std::fill_n(starts, count + 3, 0);
  for (int64_t i = 0; i < items; ++i) ++starts[group(i) + 2];
  for (int64_t g = 0; g < count; ++g) starts[g + 2] += starts[g + 1];
  for (int64_t i = 0; i < items; ++i) order[starts[group(i) + 1]++] = int32_t(i);
  return {items, count, order, starts};
}

}  // namespace vx::cpu

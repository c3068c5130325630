// What comes before a CUDA convolution's products, whatever their type. One unit compiles it.
#pragma once

#include <voxelops/conv/cuda_problems.h>
#include <vx/conv/align_kernels.h>
#include <vx/conv/plan_kernels.h>

namespace vx::cuda::conv {

inline bool is_aligned(const void* data, int64_t line_bytes) {
  return reinterpret_cast<uintptr_t>(data) % 16 == 0 && line_bytes % 16 == 0;
}

// The lines are numbered by three axes, whose last is the destination's fastest.
inline Copy copy_of(const void* from, const Ints& extents, const Ints& strides, int64_t depth,
                    int64_t by_depth, int size) {
  const int64_t chunks = ceil_div(depth * size, 16), count = product(ints(extents, chunks));
  require(count <= INT32_MAX, "an operand that has to be aligned may have at most 32 GiB");
  Copy copy{from, nullptr, uint32_t(count), {}, 0, chunks % 2 == 0, int(depth), by_depth, false};
  const int64_t together = 1 + copy.paired;
  Copy::Axis axes[4];
  axes[3] = {chunks / together, uint32_t(together), together * 16 / size * by_depth};
  for (int64_t axis = 2, to = chunks; axis >= 0; to *= extents[axis--]) {
    axes[axis] = {extents[axis], uint32_t(to), strides[axis]};
  }
  int order[4] = {0, 1, 2, 3};
  std::sort(order, order + 4,
            [&](int a, int b) { return std::abs(axes[a].from) < std::abs(axes[b].from); });
  for (int axis = 0; axis < 4; ++axis) {
    copy.axes[axis] = axes[order[axis]];
    if (order[axis] == 3) copy.along = axis;
  }
  return copy;
}

Rows rows_of(Context& ctx, const void* values, int64_t rows, int64_t groups, int64_t depth,
             int size, Copy& copy) {
  const int64_t group_bytes = 16 * ceil_div(depth * size, 16);
  require_range("the bytes of a row", groups * group_bytes, 0, 1 << 30);
  if (!is_aligned(values, depth * size)) {
    copy = copy_of(values, ints(1, rows, groups), ints(0, groups * depth, depth), depth, 1, size);
    values = copy.to = ctx.scratch<char>(16 * int64_t(copy.count));
  }
  return {static_cast<const char*>(values), uint32_t(lesser(rows, kMaxExtent)),
          uint32_t(groups * group_bytes), uint32_t(group_bytes)};
}

Weight weight_of(Context& ctx, const void* weight, const Matrices& m, int size, bool tf32,
                 bool constant, Copy& copy) {
  const int64_t line = 16 * ceil_div(m.depth * size, 16), matrix = m.columns * line;
  require_range("the weight's bytes for one offset", m.groups * matrix, 0, INT32_MAX);
  const char* first = static_cast<const char*>(weight) + m.origin * size;
  if (m.by_input == 1 && is_aligned(weight, m.depth * size) && !(tf32 && constant)) {
    return {first, int32_t(m.by_offset * size), m.by_group * size, uint32_t(m.by_output * size),
            false};
  }
  const Ints key =
      ints(m.volume, m.groups, m.depth, m.columns, m.by_offset, m.by_input, m.by_output, tf32);
  const void* packed = constant ? ctx.recall(weight, key) : nullptr;
  if (!packed) {
    copy = copy_of(first, ints(m.volume, m.groups, m.columns),
                   ints(m.by_offset, m.by_group, m.by_output), m.depth, m.by_input, size);
    copy.to_tf32 = tf32;
    const int64_t bytes = 16 * int64_t(copy.count);
    packed = copy.to = constant ? ctx.remember(weight, key, bytes) : ctx.scratch<char>(bytes);
  }
  return {static_cast<const char*>(packed), int32_t(m.groups * matrix), matrix, uint32_t(line),
          true};
}

void align(const Context& ctx, int size, const Copy& first, const Copy& second) {
  const auto launch = size == 1   ? ConvAlign<uint8_t>::launch
                      : size == 2 ? ConvAlign<uint16_t>::launch
                      : size == 4 ? ConvAlign<uint32_t>::launch
                                  : ConvAlign<uint64_t>::launch;
  launch(ctx, ceil_div(first.count, 128) + ceil_div(second.count, 128), first, second);
}

// Rows are sorted within spans. Longer spans skip more work, which repays a second merge only in a
// long table.
inline void write_plan(Context& ctx, const Table& table, const Plan& plan) {
  constexpr int kShortSpan = 2048, kLongSpan = 32768;
  const bool is_long = table.rows > kLongSpan;
  const int64_t unit = is_long ? kShortSpan : 128, length = ceil_div(table.rows, unit) * unit;
  uint32_t* memory = ctx.scratch<uint32_t>((is_long ? 4 : 2) * length);
  const Sorted runs{memory, memory + length};
  const uint32_t rows = uint32_t(table.rows);
  if (is_long) {
    const Sorted merged{memory + 2 * length, memory + 3 * length};
    ConvSortRuns<128>::launch(ctx, length / 128, table, kLongSpan, runs);
    ConvMergeRuns<128>::launch(ctx, length / 64, runs, merged, rows, plan);
    ConvMergeRuns<kShortSpan>::launch(ctx, length / 64, merged, {}, rows, plan);
  } else if (length >= 64 * 128) {
    ConvSortRuns<128>::launch(ctx, length / 128, table, kShortSpan, runs);
    ConvMergeRuns<128>::launch(ctx, length / 64, runs, {}, rows, plan);
  } else {
    ConvSortRuns<64>::launch(ctx, length / 64, table, kShortSpan, runs);
    ConvMergeRuns<64>::launch(ctx, length / 64, runs, {}, rows, plan);
  }
  ConvWriteLinks::launch(ctx, plan.bands / 2, table, plan);
}

Plan plan_of(Context& ctx, const Table& table) {
  const int64_t bands = ceil_div(table.rows, 128) * 4, words = ceil_div(table.volume, 32);
  const int64_t slots = 32 * bands, entries = slots * (1 + table.volume) + 2 * words * bands;
  const Ints key = ints(table.rows, table.volume, table.inputs);
  const void* known = ctx.recall(table.data, key);
  int32_t* order = static_cast<int32_t*>(known ? const_cast<void*>(known)
                                               : ctx.remember(table.data, key, 4 * entries));
  int32_t* links = order + slots;
  uint2* live = reinterpret_cast<uint2*>(links + slots * table.volume);
  const Plan plan{uint32_t(bands), table.volume, int(words), order, links, live};
  if (!known) write_plan(ctx, table, plan);
  return plan;
}

}  // namespace vx::cuda::conv

// Points sorted into upright columns, for walks that meet a query's neighbours in index order.
#pragma once

#include <voxelops/core/device.h>
#include <voxelops/core/ragged.h>

namespace vx::VX_DEVICE::stacked {

struct Offset {
  float x, y, z;

  static VX_FN Offset between(const float* from, const float* to) {
    return {to[0] - from[0], to[1] - from[1], to[2] - from[2]};
  }
  VX_FN float squared() const { return x * x + y * y + z * z; }
};

// A column is wider than the radius, so a query's neighbours lie in the nine around it. Column
// numbers wrap, which only adds candidates.
struct Columns {
  static constexpr int kBits = 15, kMask = (1 << kBits) - 1;

  double per_unit;
  const int32_t *keys, *rows;  // by key, then by row
  int64_t n;

  VX_FN int32_t number(float position) const {
    const double scaled = position * per_unit, most = 1e15;
    return int32_t(int64_t(floor(scaled > -most ? lesser(scaled, most) : -most)) & kMask);
  }

  VX_FN int32_t key(const float* point, int dx = 0, int dy = 0) const {
    return ((number(point[0]) + dx) & kMask) << kBits | ((number(point[1]) + dy) & kMask);
  }

  // Calls `visit(row)` on the candidates in [begin, end), lowest first, while it returns true.
  template <class F>
  VX_FN void walk(const float* query, int64_t begin, int64_t end, const F& visit) const {
    int32_t at[9], stop[9], next[9];
    int live = 0;
    for (int j = 0; j < 9; ++j) {
      const int32_t column = key(query, j / 3 - 1, j % 3 - 1);
      const int64_t first = lower_bound(keys, n, column);
      if (first == n || keys[first] != column) continue;
      const int64_t size = lower_bound(keys + first, n - first, column + 1);
      at[live] = int32_t(first + lower_bound(rows + first, size, int32_t(begin)));
      stop[live] = int32_t(first + lower_bound(rows + first, size, int32_t(end)));
      if (at[live] < stop[live]) next[live] = rows[at[live]], ++live;
    }
    while (live > 0) {
      int least = 0;
      for (int j = 1; j < live; ++j) least = next[j] < next[least] ? j : least;
      if (!visit(next[least])) return;
      if (++at[least] < stop[least]) {
        next[least] = rows[at[least]];
      } else {
        --live;
        at[least] = at[live], stop[least] = stop[live], next[least] = next[live];
      }
    }
  }
};

inline Columns columns_of(Context& ctx, In<float> points, float radius) {
  const int64_t n = points.dim(0);
  int32_t* keys = ctx.scratch<int32_t>(3 * n + 1);
  // The margin covers a difference that rounds down to the radius, or whose square underflows.
  const Columns columns{1 / (1.001 * radius + 1e-18), keys + n, keys + 2 * n, n};
  if (n == 0) return columns;
  for_each(ctx, n, VX_LAMBDA(int64_t i) { keys[i] = columns.key(points + 3 * i); });
  sort_pairs<int32_t>(ctx, keys, nullptr, n, 2 * Columns::kBits, keys + n, keys + 2 * n);
  return columns;
}

}  // namespace vx::VX_DEVICE::stacked

// Grouping, voxel queries and the searches of vector pooling, on stacked clouds.
#pragma once

#include <voxelops/stacked/columns.h>
#include <vx/stacked/declared.h>

namespace vx::VX_DEVICE::stacked {

constexpr int kMaxCells = 4096;
// The queries that are worth a CPU thread.
constexpr int64_t kQueryGrain = 64;

inline float checked_radius(double radius) {
  require(radius >= 0 && radius <= 1e18, "radius must be from 0 to 1e18");
  return float(radius);
}

template <class T, class I>
void validate(const GroupChannelsOp<T, I>& op) {
  require_rows("index", op.m * op.k);
}

template <class T, class I>
void group_channels(Context& ctx, const GroupChannelsOp<T, I>& op) {
  const Out<T> out = op.out(ctx);
  if (!out) return;
  for_each(
      ctx, op.m * op.c, VX_LAMBDA(int64_t i) {
        const I* rows = op.index + i / op.c * op.k;
        const int64_t channel = i % op.c;
        for (int64_t j = 0; j < op.k; ++j) {
          out[i * op.k + j] = within(rows[j], op.n) ? op.src[rows[j] * op.c + channel] : T(0);
        }
      });
}

template <class T>
void validate(const BlendChannelsOp<T>& op) {
  require_rows("index", op.b * op.m * op.k);
}

// Sums `Side` channels from `channel` on for up to `Side` groups, and writes them transposed.
template <int Side, class T>
VX_FN void blend_tile(const BlendChannelsOp<T>& op, int64_t group, int count, int64_t channel,
                      T* out) {
  T tile[Side][Side];
  const int width = int(lesser<int64_t>(Side, op.c - channel));
  for (int i = 0; i < count; ++i) {
    for (int c = 0; c < Side; ++c) tile[i][c] = 0;
    for (int64_t at = (group + i) * op.k; at < (group + i + 1) * op.k; ++at) {
      if (!within(op.index[at], op.n)) continue;
      const T* row = op.src + op.index[at] * op.c + channel;
      const T weight = op.weights[at];
#ifndef VX_CUDA
#pragma omp simd
#endif
      for (int c = 0; c < width; ++c) tile[i][c] += weight * row[c];
    }
  }
  for (int c = 0; c < width; ++c) {
    for (int i = 0; i < count; ++i) out[(channel + c) * op.m + i] = tile[i][c];
  }
}

// A CPU's tile reads and writes whole cache lines. CUDA's threads read side by side.
template <class T>
void blend_channels(Context& ctx, const BlendChannelsOp<T>& op) {
#ifdef VX_CUDA
  constexpr int kSide = 1;
#else
  constexpr int kSide = 64;
#endif
  const Out<T> out = op.out(ctx);
  if (!out) return;
  const int64_t runs = ceil_div(op.m, kSide), chunks = ceil_div(op.c, kSide);
  for_each(
      ctx, op.b * chunks * runs,
      VX_LAMBDA(int64_t i) {
        const int64_t first = i / chunks % runs * kSide, cloud = i / chunks / runs;
        blend_tile<kSide>(op, cloud * op.m + first, int(lesser<int64_t>(kSide, op.m - first)),
                          i % chunks * kSide, out + cloud * op.c * op.m + first);
      },
      4);
}

inline void validate(const VoxelQueryOp& op) {
  require_range("reach", op.reach, 0, kMaxExtent);
  require_range("k", op.k, 0, kMaxRows);
  checked_radius(op.radius);
}

inline void voxel_query(Context& ctx, const VoxelQueryOp& op) {
  const Out<int32_t> rows = op.rows(ctx);
  if (!rows) return;
  const float limit = float(op.radius) * float(op.radius);
  const bool any_cells = op.table.numel() > 0;
  for_each(
      ctx, op.m,
      VX_LAMBDA(int64_t i) {
        const int32_t* site = op.coords + 4 * i;
        int64_t low[3], high[3], found = 0;
        for (int axis = 0; axis < 3; ++axis) {
          low[axis] = greater<int64_t>(site[1 + axis] - op.reach[axis], 0);
          high[axis] = lesser(site[1 + axis] + op.reach[axis] + 1, op.table.dim(1 + axis));
        }
        if (!any_cells || !within(site[0], op.b)) high[0] = 0;
        for (int64_t z = low[0]; z < high[0]; ++z) {
          for (int64_t y = low[1]; y < high[1] && found < op.k; ++y) {
            const int32_t* line = op.table + ((site[0] * op.depth + z) * op.height + y) * op.width;
            for (int64_t x = low[2]; x < high[2] && found < op.k; ++x) {
              const int64_t row = line[x];
              if (within(row, op.n) &&
                  Offset::between(op.queries + 3 * i, op.points + 3 * row).squared() <= limit) {
                rows[i * op.k + found++] = int32_t(row);
              }
            }
          }
        }
        while (found < op.k) rows[i * op.k + found++] = -1;
      },
      kQueryGrain);
}

// The ball or cube around each query, and its cells.
struct Surroundings {
  In<float> points, queries;
  Ragged clouds, asking;
  Columns columns;
  float radius;
  bool ball, first;
  int64_t limit;
  int sides[3];

  VX_FN bool holds(Offset to) const {
    if (ball) return to.squared() <= radius * radius;
    return (fabsf(to.x) <= radius) & (fabsf(to.y) <= radius) & (fabsf(to.z) <= radius);
  }

  // Only the flat number is clamped, so a point on a far face falls into a cell of the next row.
  VX_FN int cell(Offset to) const {
    const float along[3] = {to.x, to.y, to.z};
    int flat = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const float place = floorf((along[axis] + radius) / (radius * 2 / sides[axis]));
      flat = flat * sides[axis] + (place > -1 ? int(lesser<float>(place, sides[axis])) : -1);
    }
    return greater(0, lesser(flat, sides[0] * sides[1] * sides[2] - 1));
  }

  // Calls `take(place, row, cell)` for each point that the query gets, and returns their number.
  template <class F>
  VX_FN int32_t visit(int64_t query, const F& take) const {
    const int64_t cloud = asking.part_of(query);
    const int cells = sides[0] * sides[1] * sides[2];
    const int64_t most = first ? lesser<int64_t>(limit, cells) : limit;
    if (most == 0 || !clouds.sound(cloud)) return 0;
    uint32_t filled[kMaxCells / 32];
    for (int word = 0; word * 32 < cells; ++word) filled[word] = 0;
    int32_t count = 0;
    columns.walk(queries + 3 * query, clouds.begin(cloud), clouds.end(cloud), [&](int64_t row) {
      const Offset to = Offset::between(queries + 3 * query, points + 3 * row);
      if (!holds(to)) return true;
      const int at = cells > 1 ? cell(to) : 0;
      if (first && filled[at / 32] >> at % 32 & 1) return true;
      filled[at / 32] |= 1u << at % 32;
      take(count, int32_t(row), at);
      return ++count < most;
    });
    return count;
  }
};

inline void validate(const LocalPointsOp& op) {
  require(op.bounds >= 2, "offsets must have at least 2 entries, got ", op.bounds);
  require_range("limit", op.limit, 0, INT64_MAX);
  require_range("grid", op.grid, 1, kMaxCells);
  require_range("the number of cells", product(op.grid), 1, kMaxCells);
  checked_radius(op.radius);
}

inline void local_points(Context& ctx, const LocalPointsOp& op) {
  const float radius = float(op.radius);
  const Ragged clouds(op.offsets, op.n), asking(op.query_offsets, op.m);
  const Surroundings around{op.points,
                            op.queries,
                            clouds,
                            asking,
                            columns_of(ctx, op.points, radius),
                            radius,
                            op.ball,
                            op.first,
                            op.limit,
                            {int(op.grid[0]), int(op.grid[1]), int(op.grid[2])}};
  const int64_t m = op.m;
  int32_t *starts = op.starts(ctx), *counts = ctx.scratch<int32_t>(m + 1);
  for_each(
      ctx, m, VX_LAMBDA(int64_t i) { counts[i] = around.visit(i, [](int32_t, int32_t, int) {}); },
      kQueryGrain);

  // The total, in 64 bits, and whether each of the offsets is unsound.
  constexpr int64_t kRun = 256;
  const int64_t runs = ceil_div(m, kRun);
  int64_t* summary = ctx.scratch<int64_t>(3 + runs);
  for_each(
      ctx, runs, VX_LAMBDA(int64_t run) {
        int64_t sum = 0;
        for (int64_t i = run * kRun; i < lesser(m, (run + 1) * kRun); ++i) sum += counts[i];
        summary[3 + run] = sum;
      });
  for_each(
      ctx, 1, VX_LAMBDA(int64_t) {
        summary[0] = summary[1] = summary[2] = 0;
        for (int64_t run = 0; run < runs; ++run) summary[0] += summary[3 + run];
        for (int64_t part = 0; part < clouds.parts; ++part) {
          summary[1] |= !clouds.sound(part), summary[2] |= !asking.sound(part);
        }
      });
  const Ints seen = read(ctx, summary, 3);
  if (seen[1]) clouds.refuse("offsets");
  if (seen[2]) asking.refuse("query_offsets");
  require_rows("the pairs of points and queries", seen[0]);

  exclusive_scan(ctx, m, VX_LAMBDA(int64_t i)->int32_t { return counts[i]; }, starts);
  int32_t* triples = op.triples(ctx, seen[0]);
  for_each(
      ctx, m,
      VX_LAMBDA(int64_t i) {
        if (counts[i] == 0) return;
        around.visit(i, [&](int32_t place, int32_t row, int cell) {
          int32_t* triple = triples + 3 * (int64_t(starts[i]) + place);
          triple[0] = row, triple[1] = int32_t(i), triple[2] = cell;
        });
      },
      kQueryGrain);
}

// Of equally near points the first listed wins. A missing second or third repeats the first.
inline void nearest_listed(Context& ctx, const NearestListedOp& op) {
  float* squares = op.squares(ctx);
  int32_t* rows = op.rows(ctx);
  for_each(
      ctx, op.m * op.g,
      VX_LAMBDA(int64_t i) {
        const int32_t* span = op.spans + 2 * (i / op.g);
        const int64_t end = lesser(int64_t(span[0]) + span[1], op.t);
        float best[3] = {INFINITY, INFINITY, INFINITY};
        int32_t row[3] = {-1, -1, -1};
        for (int64_t at = greater(span[0], 0); at < end; ++at) {
          const int64_t listed = op.listed[at];
          if (!within(listed, op.n)) continue;
          const float square = Offset::between(op.probes + 3 * i, op.points + 3 * listed).squared();
          if (!(square < best[2])) continue;
          best[2] = square, row[2] = int32_t(listed);
          VX_UNROLL
          for (int j = 2; j > 0; --j) {
            if (!(square < best[j - 1])) break;
            best[j] = best[j - 1], row[j] = row[j - 1];
            best[j - 1] = square, row[j - 1] = int32_t(listed);
          }
        }
        for (int j = 0; j < 3; ++j) {
          squares[3 * i + j] = row[j] < 0 ? best[0] : best[j];
          rows[3 * i + j] = row[j] < 0 ? row[0] : row[j];
        }
      },
      kQueryGrain);
}

}  // namespace vx::VX_DEVICE::stacked

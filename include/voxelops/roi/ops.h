// The points inside boxes, and the cells of grids.
#pragma once

#include <voxelops/points/search.h>
#include <voxelops/roi/region.h>
#include <vx/roi/declared.h>

namespace vx::VX_DEVICE::roi {

template <class Op>
void validate_regions(const Op& op) {
  validate_batch("points", "offsets", op.b, op.n, op.bounds);
  validate_batch("boxes", "box_offsets", op.b, op.r, op.bounds);
  require(op.box_offsets.dim(0) == op.bounds, "offsets and box_offsets must go together");
  require(op.d >= 3, "points must have 3 or more columns, got ", op.d);
  require(std::fabs(op.margin) <= 1e30, "margin must be a finite number");
}

template <class T, class Op>
Regions<T> regions_of(Context& ctx, const Op& op) {
  return {points::clouds_of(ctx, "box_offsets", op.box_offsets, op.boxes), T(op.margin)};
}

template <class T>
void validate(const RoiPointsOp<T>& op) {
  validate_regions(op);
  require_range("count", op.k, 0, kMaxRows);
}

template <class T>
void roi_points(Context& ctx, const RoiPointsOp<T>& op) {
  const Clouds<T> clouds = points::clouds_of(ctx, "offsets", op.offsets, op.points);
  const Regions<T> regions = regions_of<T>(ctx, op);
  const Results<T> results{nullptr, op.rows(ctx), op.k, false};
  if (results.rows) points::search<false>(ctx, clouds, regions, results);
}

// Where each box's points begin in a list with this much room, or -1 if they do not fit. The counts
// may add up to more than 32 bits. Returns where their sum is.
inline const int64_t* place_boxes(Context& ctx, const int32_t* counts, int64_t n, int64_t room,
                                  int32_t* starts, bool* lost) {
  constexpr int64_t kRun = 64;
  const int64_t runs = ceil_div(n, kRun);
  int64_t* sums = ctx.scratch<int64_t>(runs + 1);
  for_each(
      ctx, runs, VX_LAMBDA(int64_t run) {
        int64_t sum = 0;
        for (int64_t i = run * kRun; i < lesser((run + 1) * kRun, n); ++i) sum += counts[i];
        sums[run + 1] = sum;
      });
  for_each(
      ctx, 1, VX_LAMBDA(int64_t) {
        sums[0] = 0;
        for (int64_t run = 0; run < runs; ++run) sums[run + 1] += sums[run];
      });
  for_each(
      ctx, runs, VX_LAMBDA(int64_t run) {
        for (int64_t i = run * kRun, at = sums[run]; i < lesser((run + 1) * kRun, n); ++i) {
          lost[i] = counts[i] > 0 && at + counts[i] > room;
          starts[i] = at + counts[i] > room ? -1 : int32_t(at);
          at += counts[i];
        }
      });
  return sums + runs;
}

template <class T>
void validate(const RoiCellsOp<T>& op) {
  validate_regions(op);
  require_range("size", op.size, 1, kMaxRows);
  require_rows("the result, over all boxes,",
               product(ints(greater<int64_t>(op.b * op.r, 1), op.size)));
  require_range("max_points", op.limit, 0, kMaxRows);
  require_range("capacity", op.capacity.value_or(0), 0, kMaxRows);
}

template <class T>
void roi_cells(Context& ctx, const RoiCellsOp<T>& op) {
  const Clouds<T> clouds = points::clouds_of(ctx, "offsets", op.offsets, op.points);
  const Regions<T> regions = regions_of<T>(ctx, op);
  const auto forest = points::plant(ctx, clouds);
  int32_t *counts = ctx.scratch<int32_t>(2 * regions.rows + 1), *starts = counts + regions.rows;
  points::list_wanted<T>(ctx, forest, regions, counts, nullptr, nullptr);
  const int64_t* total =
      place_boxes(ctx, counts, regions.rows, op.capacity.value_or(kMaxRows), starts, op.lost(ctx));
  const int64_t pairs = op.capacity ? *op.capacity : read(ctx, total, 1)[0];
  require_rows("the list of points in boxes", pairs);
  int64_t *keys = ctx.scratch<int64_t>(2 * pairs + 1), *sorted = keys + pairs;
  if (op.capacity) fill_bytes(ctx, keys, 0xff, pairs * sizeof(int64_t));
  points::list_wanted<T>(ctx, forest, regions, counts, starts, keys);

  // Unused entries get the cell after the last.
  const Ints size = op.size;
  const int64_t each = product(size), unused = regions.rows * each, limit = op.limit;
  const int shift = bit_width(clouds.rows);
  for_each(
      ctx, pairs, VX_LAMBDA(int64_t i) {
        const int64_t box = keys[i] >> 32, row = int32_t(keys[i]);
        keys[i] = box < 0
                      ? unused << shift
                      : (box * each + regions.cell_of(box, clouds.point(row), size)) << shift | row;
      });
  int32_t* order = ctx.scratch<int32_t>(pairs + 1);
  sort_pairs<int64_t>(ctx, keys, nullptr, pairs, shift + bit_width(unused | 1), sorted, order);
  int64_t *cells = op.cells(ctx, pairs), *rows = op.rows(ctx, pairs);
  for_each(
      ctx, pairs, VX_LAMBDA(int64_t i) {
        const int64_t cell = sorted[i] >> shift;
        const bool skipped = cell == unused || (i >= limit && sorted[i - limit] >> shift == cell);
        cells[i] = skipped ? -1 : cell;
        rows[i] = skipped ? -1 : sorted[i] - (cell << shift);
      });
}

template <class I>
void validate(const GridCellsOp<I>& op) {
  require_range("shape", op.shape, 0, kMaxRows);
  require_range("batch_size", op.batches, 0, kMaxRows);
  require(op.d < Ints::kCapacity, "shape may have at most 7 entries, got ", op.d);
  require_rows("the grid, over the whole batch,", product(ints(op.batches, op.shape)));
}

template <class I>
void grid_cells(Context& ctx, const GridCellsOp<I>& op) {
  const I* coords = op.coords;
  int32_t* cells = op.cells(ctx);
  const Ints extents = ints(op.batches, op.shape);
  for_each(
      ctx, op.n, VX_LAMBDA(int64_t i) {
        uint32_t cell = 0;
        bool inside = true;
        for (int axis = 0; axis < extents.size; ++axis) {
          const I at = coords[i * extents.size + axis];
          inside &= within(at, extents[axis]);
          cell = cell * uint32_t(extents[axis]) + uint32_t(at);
        }
        cells[i] = inside ? int32_t(cell) : -1;
      });
}

}  // namespace vx::VX_DEVICE::roi

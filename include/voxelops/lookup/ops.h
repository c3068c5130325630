// Finding given sites among others, the cells of points, and choices among rows.
#pragma once

#include <voxelops/maps/reverse.h>
#include <vx/lookup/declared.h>

#ifdef VX_CUDA
#include <voxelops/lookup/cuda.h>
#else
#include <voxelops/lookup/cpu.h>
#endif

namespace vx::VX_DEVICE::lookup {

template <int D>
void validate(const MapOntoOp<D>& op) {
  require_range("spatial_shape", op.shape, 1, kMaxExtent);
  require_range("batch_size", op.batch_size, 0, kMaxExtent);
  require_range("kernel_size", op.kernel, 1, maps::kMaxVolume);
  require_range("stride", op.stride, 1, kMaxExtent);
  require_range("padding", op.padding, op.transposed ? 0 : -kMaxExtent, kMaxExtent);
  require_range("dilation", op.dilation, 1, kMaxExtent);
  require(product(op.kernel) <= maps::kMaxVolume, "kernel_size may hold at most ", maps::kMaxVolume,
          " offsets, got ", op.kernel);
}

template <int D>
void map_onto(Context& ctx, const MapOntoOp<D>& op) {
  const Ints bounds = ints(op.batch_size, op.shape);
  const Level in{bounds, field_widths("spatial_shape", bounds)};
  const MapJob job{op.coords,     in,    {},    op.kernel, op.stride, op.padding, op.dilation,
                   op.transposed, false, false, nullptr};
  link_targets<D>(ctx, job, op.targets, op.table(ctx));
}

inline void kept_rows(Context& ctx, const KeptRowsOp& op) {
  const uint8_t* keep = reinterpret_cast<const uint8_t*>(op.keep.data);
  int32_t* count = ctx.scratch<int32_t>(1);
  int32_t* rows = op.padded ? op.rows(ctx, op.n).data : ctx.scratch<int32_t>(op.n);
  if (op.padded) fill_bytes(ctx, rows, 0xff, op.n * sizeof(int32_t));
  select(
      ctx, op.n, VX_LAMBDA(int64_t i)->bool { return keep[i] != 0; },
      VX_LAMBDA(int64_t i, int64_t rank) { rows[rank] = int32_t(i); }, count);
  if (op.padded) return;
  const Out<int32_t> kept = op.rows(ctx, read(ctx, count, 1)[0]);
  for_each(ctx, kept.dim(0), VX_LAMBDA(int64_t i) { kept[i] = rows[i]; });
}

inline void validate(const CommonestOp& op) { require_range("size", op.size, 0, kMaxRows); }

inline void commonest(Context& ctx, const CommonestOp& op) {
  const int64_t *labels = op.labels, *given = op.groups, size = op.size, ignore = op.ignore;
  int64_t* out = op.out(ctx);
  int32_t* index = ctx.scratch<int32_t>(op.n);
  for_each(
      ctx, op.n, VX_LAMBDA(int64_t i) {
        index[i] = within(given[i], size) && labels[i] != ignore ? int32_t(given[i]) : -1;
      });
  const Groups groups = group_by(ctx, static_cast<const int32_t*>(index), op.n, size);
  for_each(
      ctx, size, VX_LAMBDA(int64_t group) {
        int64_t best = ignore, last = ignore;
        for (int32_t at = groups.starts[group], run = 0, most = 0; at < groups.starts[group + 1];
             ++at) {
          const int64_t label = labels[groups.order[at]];
          run = label == last ? run + 1 : 1;
          best = run > most ? label : best;
          most = greater(most, run);
          last = label;
        }
        out[group] = best;
      });
}

template <class T>
void validate(const PointCellsOp<T>& op) {
  require(op.c >= op.d, "points must have at least ", op.d, " columns, got ", op.c);
}

template <class T>
void point_cells(Context& ctx, const PointCellsOp<T>& op) {
  const In<T> points = op.points;
  const Floats low = op.low, size = op.size, origin = op.origin;
  double* cells = op.cells(ctx);
  for_each(
      ctx, op.n, VX_LAMBDA(int64_t i) {
        for (int axis = 0; axis < size.size; ++axis) {
          const double at = (double(points[i * points.dim(1) + axis]) - low[axis]) / size[axis];
          cells[i * size.size + axis] = floor(at) - origin[axis];
        }
      });
}

}  // namespace vx::VX_DEVICE::lookup

// Points to voxels.
#pragma once

#include <voxelops/core/device.h>
#include <vx/voxels/declared.h>

#ifdef VX_CUDA
#include <voxelops/voxels/cuda.h>
#else
#include <voxelops/voxels/cpu.h>
#endif

namespace vx::VX_DEVICE::voxels {

template <class Op>
void validate_grid(const Op& op) {
  require(op.c >= op.d, "points must have at least ", op.d, " columns, got ", op.c);
  require_range("shape", op.shape, 1, kMaxExtent);
  validate_offsets("offsets", op.bounds);
}

template <class T, int D>
void validate(const LocateVoxelsOp<T, D>& op) {
  validate_grid(op);
}

template <class T, int D>
void locate_voxels(Context& ctx, const LocateVoxelsOp<T, D>& op) {
  const Grid<T, D> grid(op.low, op.size, op.shape);
  locate(ctx, grid, op.points, Ragged(op.offsets, op.n), op.coords(ctx));
}

template <class Op>
void validate_filling(const Op& op) {
  validate_grid(op);
  require_range("max_points", op.max_points, 1, kMaxExtent);
  require_range("max_voxels", op.max_voxels, 0, kMaxExtent);
  require(op.dense || op.means, "features that are not dense must be means");
  if (op.padded) require_rows("padded voxels", greater<int64_t>(op.bounds - 1, 1) * op.max_voxels);
}

// Without an `origin`, cells are found in the points' own type.
template <class T, int D, class Op>
void fill_grid(Context& ctx, const Op& op, const Floats* origin) {
  const Ragged clouds(op.offsets, op.n);
  const Ints widths = field_widths("the grid", ints(clouds.parts, op.shape));
  const Grid<T, D> grid(op.low, op.size, op.shape);
  const Grid64<D> grid64(op.low, op.size, origin ? *origin : Floats{}, op.shape);
  VoxelJob<T> job{op.points, clouds,   op.max_points,       op.max_voxels,
                  op.dense,  op.means, op.point_voxel(ctx), op.point_slot(ctx)};
  if (!op.slots)
    job.point_slot = op.means && kMeansNeedSlots ? ctx.scratch<int32_t>(op.n) : nullptr;
  const AllocateVoxels<T> allocate = [&](int64_t voxels) {
    const int64_t m = op.padded ? clouds.parts * op.max_voxels : voxels;
    return VoxelResults<T>{op.features(ctx, m), op.coords(ctx, m), op.counts(ctx, m)};
  };
  const auto run = [&](auto key) {
    using K = decltype(key);
    const Quantizer<T, K, D> quantizer{grid, grid64, origin != nullptr, KeyLayout<K, D>(widths)};
    voxelize(ctx, job, quantizer, op.padded, allocate);
  };
  is_narrow(widths) ? run(int32_t()) : run(int64_t());
}

template <class T, int D>
void validate(const FillVoxelsOp<T, D>& op) {
  validate_filling(op);
}

template <class T, int D>
void fill_voxels(Context& ctx, const FillVoxelsOp<T, D>& op) {
  fill_grid<T, D>(ctx, op, nullptr);
}

template <class T, int D>
void validate(const FillCellsOp<T, D>& op) {
  validate_filling(op);
}

template <class T, int D>
void fill_cells(Context& ctx, const FillCellsOp<T, D>& op) {
  fill_grid<T, D>(ctx, op, &op.origin);
}

template <class T>
void validate(const FiniteBoundsOp<T>& op) {
  require_range("axes", op.axes, 1, kMostAxes);
  require(op.c >= op.axes, "points must have at least ", op.axes, " columns, got ", op.c);
}

template <class T>
void finite_bounds(Context& ctx, const FiniteBoundsOp<T>& op) {
  bound_points<T>(ctx, op.points, op.n, op.c, op.axes, op.bounds(ctx));
}

}  // namespace vx::VX_DEVICE::voxels

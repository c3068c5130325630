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

template <class T, int D>
void validate(const FillVoxelsOp<T, D>& op) {
  validate_grid(op);
  require_range("max_points", op.max_points, 1, kMaxExtent);
  require_range("max_voxels", op.max_voxels, 0, kMaxExtent);
  require(op.dense || op.means, "features that are not dense must be means");
  if (op.padded) require_rows("padded voxels", greater<int64_t>(op.bounds - 1, 1) * op.max_voxels);
}

template <class T, int D>
void fill_voxels(Context& ctx, const FillVoxelsOp<T, D>& op) {
  const Ragged clouds(op.offsets, op.n);
  const Ints widths = field_widths("the grid", ints(clouds.parts, op.shape));
  const Grid<T, D> grid(op.low, op.size, op.shape);
  VoxelJob<T> job{op.points, clouds,   op.max_points,       op.max_voxels,
                  op.dense,  op.means, op.point_voxel(ctx), op.point_slot(ctx)};
  if (!op.slots) job.point_slot = op.means ? ctx.scratch<int32_t>(op.n) : nullptr;
  const AllocateVoxels<T> allocate = [&](int64_t voxels) {
    const int64_t m = op.padded ? clouds.parts * op.max_voxels : voxels;
    return VoxelResults<T>{op.features(ctx, m), op.coords(ctx, m), op.counts(ctx, m)};
  };
  if (is_narrow(widths)) {
    voxelize<T, int32_t, D>(ctx, job, {grid, KeyLayout<int32_t, D>(widths)}, op.padded, allocate);
  } else {
    voxelize<T, int64_t, D>(ctx, job, {grid, KeyLayout<int64_t, D>(widths)}, op.padded, allocate);
  }
}

}  // namespace vx::VX_DEVICE::voxels

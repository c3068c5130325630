// Farthest point sampling.
#pragma once

#include <vx/points/declared.h>

#ifdef VX_CUDA
#include <voxelops/points/cuda_sampling.h>
#else
#include <voxelops/points/cpu_sampling.h>
#endif

namespace vx::VX_DEVICE::points {

template <class T>
void validate(const FarthestPointsOp<T>& op) {
  validate_batch("points", "offsets", op.b, op.n, op.bounds);
  require(!op.matrix || (op.d == op.n && !op.bounds), "distances must be square matrices, got ",
          op.n, " rows of ", op.d);
  require(op.matrix || op.d > 0, "points must have at least 1 column, got 0");
  validate_offsets("places", op.ends);
  require_range("the number of samples", op.total, 0, kMaxRows);
  const int64_t clouds = op.bounds ? op.bounds - 1 : op.b;
  require(!op.clouds || op.clouds == clouds, "start must have one entry for each of ", clouds,
          " clouds, got ", op.clouds);
  require(op.ends ? op.ends == clouds + 1 : op.total == (clouds ? op.total / clouds * clouds : 0),
          "count must have one entry for each of ", clouds, " clouds");
}

template <class T>
void farthest_points(Context& ctx, const FarthestPointsOp<T>& op) {
  const Clouds<T> clouds = clouds_of(ctx, "offsets", op.offsets, op.points);
  int64_t* rows = op.rows(ctx);
  T* gaps = op.gaps(ctx);
  if (op.total == 0) return;
  const int64_t groups = op.places ? 1 : clouds.count;
  const Parts places = parts_of(ctx, "places", op.places, groups, op.total / groups);
  const Sampling<T> job{clouds, op.matrix, places, op.starts, op.ranks, rows, gaps};
  op.matrix || op.d > 3 ? sample_everywhere(ctx, job) : sample_nearby(ctx, job);
}

}  // namespace vx::VX_DEVICE::points

// Nearest neighbours, and neighbours within a radius.
#pragma once

#include <voxelops/points/search.h>
#include <vx/points/declared.h>

namespace vx::VX_DEVICE::points {

template <class Op>
void validate_search(const Op& op) {
  validate_batch("points", "offsets", op.b, op.n, op.bounds);
  validate_batch("queries", "query_offsets", op.b, op.m, op.bounds);
  require(op.query_offsets.dim(0) == op.bounds, "offsets and query_offsets must go together");
  require(op.d > 0, "points must have at least 1 column, got 0");
  require_range("k", op.k, 0, kMaxRows);
  require_range("norm", op.norm, 0, 2);
}

template <bool Short, class T>
void find_in_shell(Context& ctx, const Clouds<T>& clouds, const Balls<T, Short>& balls,
                   const Results<T>& results) {
  if (clouds.columns > 3) return compare_all<Short>(ctx, clouds, balls, results);
  search<Short>(ctx, clouds, balls, results);
}

template <class T, class Op>
void find_neighbors(Context& ctx, const Op& op, const Shell<T>& shell, const Results<T>& results) {
  const Clouds<T> clouds = clouds_of(ctx, "offsets", op.offsets, op.points);
  const Clouds<T> queries = clouds_of(ctx, "query_offsets", op.query_offsets, op.queries);
  if (!results.rows) return;
  if constexpr (std::is_same_v<T, float>) {
    if (op.norm == 2 && op.k <= kMaxShortlist) {
      return find_in_shell<true, T>(ctx, clouds, {queries, shell}, results);
    }
  }
  find_in_shell<false, T>(ctx, clouds, {queries, shell}, results);
}

template <class T>
void validate(const KnnOp<T>& op) {
  validate_search(op);
}

template <class T>
void knn(Context& ctx, const KnnOp<T>& op) {
  const Results<T> results{op.distances(ctx), op.rows(ctx), op.k, op.norm == 2 && !op.squared};
  find_neighbors<T>(ctx, op, {int(op.norm), 0, kInfinity<T>, 0, false}, results);
}

template <class T>
void validate(const BallQueryOp<T>& op) {
  validate_search(op);
  require(op.radius >= 0 && op.min_radius >= 0, "radius and min_radius must be at least 0");
}

template <class T>
void ball_query(Context& ctx, const BallQueryOp<T>& op) {
  const auto held = [&](double radius) {
    const T value = radius > std::numeric_limits<T>::max() ? kInfinity<T> : T(radius);
    return op.norm == 2 ? value * value : value;
  };
  const T outer = op.inclusive ? std::nextafter(held(op.radius), kInfinity<T>) : held(op.radius);
  const Shell<T> shell{int(op.norm), held(op.min_radius), outer, T(op.center ? 0 : -1),
                       op.by_index};
  find_neighbors<T>(ctx, op, shell, {nullptr, op.rows(ctx), op.k, false});
}

}  // namespace vx::VX_DEVICE::points

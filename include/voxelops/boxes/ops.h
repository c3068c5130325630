// Box overlaps, suppression and containment.
#pragma once

#include <voxelops/core/device.h>
#include <vx/boxes/declared.h>

#ifdef VX_CUDA
#include <voxelops/boxes/cuda.h>
#include <voxelops/boxes/cuda_suppression.h>
#else
#include <voxelops/boxes/cpu_suppression.h>
#endif

namespace vx::VX_DEVICE::boxes {

template <class Op>
void validate_pairs(const Op& op) {
  require_range("mode", op.mode, 0, 3);
  require(!op.aligned || op.n == op.m, "aligned a and b must hold equally many boxes, got ", op.n,
          " and ", op.m);
}

template <class T, int C>
void validate(const BoxOverlapsOp<T, C>& op) {
  validate_pairs(op);
}

template <class T, int C>
void box_overlaps(Context& ctx, const BoxOverlapsOp<T, C>& op) {
  const Pairing<T, C> pairs{op.a, op.b, op.a.dim(0), op.n, op.m, op.aligned, false};
  if (T* out = op.out(ctx)) overlap_values<T, C>(ctx, pairs, op.mode, out);
}

template <class T, int C>
void validate(const BoxGradientsOp<T, C>& op) {
  validate_pairs(op);
  const Ints shape = ints(op.batch, op.aligned      ? ints(op.n)
                                    : op.transposed ? ints(op.m, op.n)
                                                    : ints(op.n, op.m));
  require(op.pairs == shape, "grad must have shape ", Listed{shape}, ", got ", Listed{op.pairs});
}

template <class T, int C>
void box_gradients(Context& ctx, const BoxGradientsOp<T, C>& op) {
  const Pairing<T, C> pairs{op.a, op.b, op.a.dim(0), op.n, op.m, op.aligned, op.transposed};
  const Out<T> out = op.out(ctx);
  if (op.grad) return overlap_gradients<T, C>(ctx, pairs, op.mode, op.grad, out);
  fill_bytes(ctx, out, 0, out.numel() * sizeof(T));
}

// The rows by falling score.
template <class S>
const int32_t* rank_scores(Context& ctx, In<S> scores) {
  const int64_t n = scores.dim(0);
  int64_t* keys = ctx.scratch<int64_t>(2 * n);
  int32_t* ranking = ctx.scratch<int32_t>(n);
  for_each(ctx, n, VX_LAMBDA(int64_t i) { keys[i] = rank_key(scores[i]); });
  sort_pairs<int64_t>(ctx, keys, nullptr, n, 8 * sizeof(S), keys + n, ranking);
  return ranking;
}

struct Ordering {
  const int32_t* rows;
  const int64_t* groups;
};

// Brings each group's rows together, and keeps their ranking within it.
template <class G>
Ordering order_by_group(Context& ctx, In<G> groups, const int32_t* ranking) {
  if (!groups) return {ranking, nullptr};
  const int64_t n = groups.dim(0);
  int64_t* keys = ctx.scratch<int64_t>(2 * n);
  int32_t* rows = ctx.scratch<int32_t>(n);
  for_each(ctx, n, VX_LAMBDA(int64_t i) { keys[i] = groups[ranking[i]]; });
  sort_pairs<int64_t>(ctx, keys, ranking, n, 8 * sizeof(G), keys + n, rows);
  return {rows, keys + n};
}

struct Survivors {
  const int32_t* rows;
  int64_t count;
};

inline Survivors list_survivors(Context& ctx, const uint8_t* suppressed, const int32_t* ranking,
                                int64_t n) {
  int32_t* rows = ctx.scratch<int32_t>(n + 1);
  select(
      ctx, n, VX_LAMBDA(int64_t i)->bool { return !suppressed[ranking[i]]; },
      VX_LAMBDA(int64_t i, int64_t place) { rows[place] = ranking[i]; }, rows + n);
  return {rows, read(ctx, rows + n, 1)[0]};
}

inline void widen(Context& ctx, const int32_t* rows, Out<int64_t> keep) {
  for_each(ctx, keep.dim(0), VX_LAMBDA(int64_t i) { keep[i] = rows[i]; });
}

template <class T, class S, class G, int C>
void validate(const NmsOp<T, S, G, C>& op) {
  require(op.threshold == op.threshold, "threshold must be a number, got NaN");
  require_range("max_keep", op.max_keep, 0, INT64_MAX);
}

template <class T, class S, class G, int C>
void nms(Context& ctx, const NmsOp<T, S, G, C>& op) {
  if (op.n == 0) return void(op.keep(ctx, 0));
  const int32_t* ranking = rank_scores(ctx, op.scores);
  const Ordering order = order_by_group(ctx, op.groups, ranking);
  const T threshold = T(std::clamp(op.threshold, -1.0, 1.0));
  uint8_t* suppressed = ctx.scratch<uint8_t>(op.n);
  fill_bytes(ctx, suppressed, 0, op.n);
  suppress<T, C>(ctx, {op.n, op.boxes, order.rows, order.groups, threshold, op.max_keep},
                 suppressed);
  const Survivors survivors = list_survivors(ctx, suppressed, ranking, op.n);
  widen(ctx, survivors.rows, op.keep(ctx, lesser(survivors.count, op.max_keep)));
}

template <class Op>
void validate_containment(const Op& op) {
  require(op.c == 5 || op.c == 7, "boxes must have 5 or 7 columns, got ", op.c);
  require(op.columns >= op.c / 2, "points must have ", op.c / 2, " or more columns, got ",
          op.columns);
}

// Fills `first` or `all`, if there is either.
template <class T>
void find_boxes(Context& ctx, In<T> points, In<T> boxes, int64_t* first, bool* all) {
  if (!first && !all) return;
  const int64_t m = boxes.dim(1), count = boxes.dim(0) * m;
  const bool flat = boxes.dim(2) == 5;
  Enclosure<T>* prepared = ctx.scratch<Enclosure<T>>(count);
  for_each(
      ctx, count, VX_LAMBDA(int64_t j) {
        prepared[j] = flat ? Enclosure<T>::of(Box<T, 5>::load(boxes + j * 5))
                           : Enclosure<T>::of(Box<T, 7>::load(boxes + j * 7));
      });
  locate_points<T>(ctx, points, flat, prepared, m, first, all);
}

template <class T>
void validate(const FirstBoxOp<T>& op) {
  validate_containment(op);
}

template <class T>
void first_box(Context& ctx, const FirstBoxOp<T>& op) {
  find_boxes<T>(ctx, op.points, op.boxes, op.first(ctx), nullptr);
}

template <class T>
void validate(const BoxesHoldingOp<T>& op) {
  validate_containment(op);
}

template <class T>
void boxes_holding(Context& ctx, const BoxesHoldingOp<T>& op) {
  find_boxes<T>(ctx, op.points, op.boxes, nullptr, op.holds(ctx));
}

}  // namespace vx::VX_DEVICE::boxes

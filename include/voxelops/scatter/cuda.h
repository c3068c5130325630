// `cpu.h`'s functions on CUDA. `codegen/scatter/rows.py` has the kernels.
#pragma once

#include <vx/scatter/kernels.h>

namespace vx::cuda::scatter {

inline Groups group_and_count(Context& ctx, In<int32_t> rows, Out<int32_t> counts) {
  const Groups groups = group_by<int32_t>(ctx, rows, rows.dim(0), counts.dim(0));
  CountItems::launch(ctx, groups.count, groups.starts, counts);
  return groups;
}

template <class T>
void gather_rows(Context& ctx, In<T> src, In<int32_t> rows, In<uint8_t> keep, int64_t fill,
                 Out<T> out) {
  const auto launch = widest<GatherRows, T>(out.dim(1), src.data, keep.data, out.data);
  launch(ctx, out.dim(0), out.dim(1), src, rows, keep, T(fill), out);
}

template <class T>
void scatter_sum(Context& ctx, In<T> src, In<int32_t> rows, bool mean, Out<T> out,
                 Out<int32_t> counts) {
  const auto launch = widest<SumRows, T>(src.dim(1), src.data, out.data);
  launch(ctx, group_and_count(ctx, rows, counts), src.dim(1), src, mean, out);
}

template <class T>
void scatter_extreme(Context& ctx, In<T> src, In<int32_t> rows, bool least, Out<T> out,
                     Out<int32_t> counts, Out<uint8_t> won) {
  if (won) fill_bytes(ctx, won, 0, won.numel());
  const auto launch = widest<PickRows, T>(src.dim(1), src.data, out.data);
  launch(ctx, group_and_count(ctx, rows, counts), src.dim(1), src, least ? -1 : 1, out, won);
}

template <class T>
void gather_columns(Context& ctx, In<T> src, In<int32_t> columns, Out<T> out) {
  constexpr int kChannels = 4;
  const int64_t m = out.dim(2), parts = ceil_div(src.dim(1), kChannels);
  GatherColumns<T, kChannels>::launch(ctx, src.dim(0) * parts * m, src, columns, m, parts, out);
}

template <class T>
void sum_columns(Context& ctx, In<T> src, In<int32_t> columns, Out<T> out) {
  const int64_t batches = src.dim(0), m = src.dim(2), n = out.dim(2);
  int32_t* targets = ctx.scratch<int32_t>(batches * m);
  BatchTargets::launch(ctx, batches * m, columns, m, int32_t(n), targets);
  const Groups groups = group_by<int32_t>(ctx, targets, batches * m, batches * n);
  SumColumns<T>::launch(ctx, groups, src.dim(1), src, m, n, out);
}

}  // namespace vx::cuda::scatter

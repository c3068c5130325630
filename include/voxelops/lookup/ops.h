// Finding given sites among others, and what is read or chosen through the rows found.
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

// A thread sums a block of channels on the CPU, and one on CUDA, where a warp reads along them.
#ifdef VX_CUDA
constexpr int64_t kChannelBlock = 1;
#else
constexpr int64_t kChannelBlock = 64;
#endif

// Output row r adds `weights[link]` times the source row `row_of(link)`, if there is one, for
// each `link = link_at(j)` with j from `start(r)` to `start(r + 1)`.
template <class T, class Links>
void weighted_sums(Context& ctx, In<T> source, const T* weights, Links links, Out<T> out) {
  const int64_t channels = out.dim(1), blocks = ceil_div(channels, kChannelBlock);
  for_each(
      ctx, out.dim(0) * blocks,
      VX_LAMBDA(int64_t task) {
        const int64_t r = blocks == 1 ? task : task / blocks;
        const int64_t first = (task - r * blocks) * kChannelBlock;
        const int64_t width = lesser(int64_t(kChannelBlock), channels - first);
        T sums[kChannelBlock] = {};
        for (int64_t j = links.start(r); j < links.start(r + 1); ++j) {
          const int64_t link = links.link_at(j), row = links.row_of(link);
          if (!within(row, source.dim(0))) continue;
          const T *from = source + row * channels + first, weight = weights[link];
          for (int64_t c = 0; c < width; ++c) sums[c] += weight * from[c];
        }
        for (int64_t c = 0; c < width; ++c) out[r * channels + first + c] = sums[c];
      },
      512);
}

struct TableLinks {
  In<int32_t> table;

  VX_FN int64_t start(int64_t r) const { return r * table.dim(1); }
  VX_FN int64_t link_at(int64_t j) const { return j; }
  VX_FN int64_t row_of(int64_t link) const { return table[link]; }
};

struct GroupedLinks {
  Groups groups;
  uint32_t columns;

  VX_FN int64_t start(int64_t r) const { return groups.starts[r]; }
  VX_FN int64_t link_at(int64_t j) const { return groups.order[j]; }
  VX_FN int64_t row_of(int64_t link) const { return uint32_t(link) / columns; }
};

template <class T>
void blend_rows(Context& ctx, const BlendRowsOp<T>& op) {
  weighted_sums<T>(ctx, op.features, op.weights, TableLinks{op.table}, op.out(ctx));
}

template <class T>
void validate(const SpreadRowsOp<T>& op) {
  require_range("inputs", op.inputs, 0, kMaxRows);
  require_range("the table's entries", product(ints(op.m, op.k)), 0, kMaxRows);
}

template <class T>
void spread_rows(Context& ctx, const SpreadRowsOp<T>& op) {
  const Out<T> out = op.out(ctx);
  const Groups groups = group_by(ctx, op.table.data, op.m * op.k, op.inputs);
  weighted_sums<T>(ctx, op.values, op.weights, GroupedLinks{groups, uint32_t(op.k)}, out);
}

}  // namespace vx::VX_DEVICE::lookup

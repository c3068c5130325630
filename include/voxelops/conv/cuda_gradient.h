// The weight's gradient on CUDA, in splits of each offset's pairs that are then added in order.
#pragma once

#include <voxelops/conv/cuda_choice.h>
#include <voxelops/conv/cuda_problems.h>
#include <voxelops/core/partials.h>
#include <vx/conv/gradient_kernels.h>
#include <vx/conv/gradient_variants.h>

namespace vx::cuda::conv {

// The lists that are kept beside the table, or else new ones. If `swapped`, outputs come first.
inline Pairs pairs_of(Context& ctx, const Table& table, bool swapped) {
  const int64_t capacity = ceil_div(table.rows, Pairs::kRound) * Pairs::kRound;
  const int64_t bytes = table.volume * (capacity * sizeof(uint2) + sizeof(uint32_t));
  const Ints key = ints(table.rows, table.volume, table.inputs, swapped);
  const void* known = ctx.recall(table.data, key);
  uint2* lists =
      static_cast<uint2*>(known ? const_cast<void*>(known) : ctx.remember(table.data, key, bytes));
  const Pairs pairs{capacity, lists, reinterpret_cast<uint32_t*>(lists + table.volume * capacity)};
  if (known) return pairs;
  const int64_t bands = ceil_div(table.rows, 32), blocks = ceil_div(bands, 4);
  int32_t* starts = ctx.scratch<int32_t>(table.volume * bands + 1);
  ConvCountPairs::launch(ctx, blocks, table, bands, starts);
  exclusive_sum(ctx, starts, table.volume * bands + 1);
  ConvListPairs::launch(ctx, blocks, table, bands, starts, swapped, pairs);
  return pairs;
}

// Enough splits to fill a large card, within 8 million sums. Each must repay storing its matrix.
inline Splits splits_of(const Matrices& m) {
  const int64_t matrix = m.depth * m.columns;
  return {std::clamp<int64_t>((1 << 23) / m.size(), 1, 64), matrix <= 32 * 32     ? 256u
                                                            : matrix <= 128 * 128 ? 512u
                                                                                  : 1024u};
}

template <class T>
void weight_gradient(Context& ctx, const WeightGradient<T>& job) {
  const Matrices& m = job.matrices;
  require_range("the weight's entries", m.size(), 0, INT32_MAX);
  const Table table(job.table, job.features.dim(0));
  Copy first{}, second{};
  const Rows features =
      rows_of(ctx, job.features.data, job.features.dim(0), m.groups, m.depth, sizeof(T), first);
  const Rows grad = rows_of(ctx, job.grad.data, table.rows, m.groups, m.columns, sizeof(T), second);
  align(ctx, sizeof(T), first, second);

  // The product's columns are the channels that lie closer together in the weight.
  const bool swapped = std::pair(m.by_input, m.depth) < std::pair(m.by_output, m.columns);
  const int64_t rows = swapped ? m.columns : m.depth, columns = swapped ? m.depth : m.columns;
  const Splits splits = splits_of(m);
  const int64_t launched =
      lesser<int64_t>(splits.most.value, ceil_div(table.rows, splits.least_share));
  const int64_t row_runs = ceil_div(columns, 4), runs = m.groups * rows * row_runs;
  const int64_t size = m.volume * runs * 4;
  const Partial<Wide<T>> partial{ctx.scratch<Wide<T>>(launched * size), size, uint32_t(rows),
                                 uint32_t(4 * row_runs)};
  GradientProblem<T> problem{swapped ? grad : features,
                             swapped ? features : grad,
                             pairs_of(ctx, table, swapped),
                             splits,
                             partial,
                             m.groups};

  // Only the card knows how many splits have pairs. In scans about a quarter of all links exist.
  const int64_t busy = lesser(launched, ceil_div(table.rows, 4 * splits.least_share));
  const auto tiles = [&](const auto& variant) {
    return ceil_div(rows, variant.rows) * ceil_div(columns, variant.columns);
  };
  const auto blocks = [&](const auto& variant) -> int64_t {
    if (variant.tensor != uses_tensor_cores<T>(job.tf32)) return 0;
    return busy * m.volume * m.groups * tiles(variant);
  };
  const Shape shape{"gradient", table.rows, m.volume, m.groups, m.depth, m.columns};
  const auto& variant = choose_variant(ctx.device, shape, variants_of(problem), blocks);
  problem.tiles = tiles(variant);
  problem.panels = ceil_div(columns, variant.columns);
  variant.launch(ctx, {m.volume * m.groups * tiles(variant), launched}, problem);

  // In every layout, the groups lie just before the rows.
  const int64_t bundles = ceil_div(m.volume, 16);
  const Target<T> target{job.out + m.origin,
                         m.by_offset,
                         m.by_group / rows,
                         swapped ? m.by_input : m.by_output,
                         uint32_t(m.volume),
                         uint32_t(runs),
                         uint32_t(columns),
                         row_runs,
                         bundles};
  ConvAddSplits<T>::launch(ctx, bundles * ceil_div(runs, 32), partial, problem.pairs.counts, splits,
                           target);
}

// Returns the chunks' sums, each [K, C], and writes their number.
template <class T>
const Wide<T>* depthwise_partials(Context& ctx, In<T> features, In<T> grad, In<int32_t> table,
                                  int64_t& count) {
  const int64_t rows = table.dim(0), volume = table.dim(1), channels = grad.dim(1);
  const int64_t chunks = lesser<int64_t>(ceil_div(rows, 8 * volume), 1024),
                size = volume * channels;
  Wide<T>* partial = ctx.scratch<Wide<T>>(chunks * size);
  for_each(
      ctx, chunks * size, VX_LAMBDA(int64_t i) {
        const int64_t chunk = i / size, k = i % size / channels, c = i % channels;
        const int64_t end = rows * (chunk + 1) / chunks;
        Wide<T> sum = 0;
        for (int64_t m = rows * chunk / chunks; m < end; ++m) {
          const int64_t row = table[m * volume + k];
          if (!within(row, features.dim(0))) continue;
          sum += Wide<T>(features[row * channels + c]) * Wide<T>(grad[m * channels + c]);
        }
        partial[i] = sum;
      });
  count = chunks;
  return partial;
}

}  // namespace vx::cuda::conv

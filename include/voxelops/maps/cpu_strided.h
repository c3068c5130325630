// A strided or transposed map on the CPU: each input lists the outputs that it reaches, and the
// ranks of their keys are their rows.
#pragma once

#include <voxelops/maps/cpu_links.h>
#include <voxelops/maps/cpu_ranks.h>
#include <voxelops/maps/job.h>
#include <voxelops/maps/report.h>

namespace vx::cpu::maps {

// Groups many links into ranges of keys, which threads can share and the caches hold. Returns
// where each part starts, then the number of links.
template <class K>
std::vector<int64_t> partition(Context& ctx, Links<K>& links) {
  constexpr int64_t kPartLinks = 1 << 14, kBucketBits = 8;
  const int64_t count = links.count;
  if (count < 8 * kPartLinks) return {0, count};
  K low = 0, high = 0;
  simd([=, &low, &high, keys = links.keys](auto) {
    K least = keys[0], most = keys[0];
    for (int64_t i = 0; i < count; ++i) {
      least = lesser(least, keys[i]);
      most = greater(most, keys[i]);
    }
    low = least;
    high = most;
  });
  const int shift = greater<int>(bit_width(high - low) - kBucketBits, 0);
  const Links<K> given = links, grouped{ctx.scratch<K>(count), ctx.scratch<uint32_t>(count), count};
  const std::vector<int32_t> buckets = distribute(
      ctx, count, 1 << kBucketBits, [=](int64_t i) { return (given.keys[i] - low) >> shift; },
      [=](int64_t i, int32_t at) {
        grouped.keys[at] = given.keys[i];
        grouped.sources[at] = given.sources[i];
      });
  links = grouped;
  std::vector<int64_t> starts{0};
  for (const int32_t start : buckets) {
    if (start - starts.back() >= kPartLinks && start < count) starts.push_back(start);
  }
  starts.push_back(count);
  return starts;
}

template <class K, int D>
void survey(Context& ctx, const MapJob& job, const Sites<K, D>& sites) {
  const int32_t* coords = job.coords;
  const int64_t n = job.coords.dim(0);
  K* keys = ctx.scratch<K>(n);
  int32_t* first = ctx.scratch<int32_t>(n);
  for_each(ctx, n, [=](int64_t i) { keys[i] = sites.key(coords + i * (D + 1)); });
  first_occurrence<K>(ctx, keys, n, first);
  for_each(ctx, n, [=, report = job.report, padded = job.padded](int64_t i) {
    const bool inside = keys[i] != sites.layout.absent;
    if (is_stray<D>(coords, i, inside, padded)) atomic_max(report + kStray, mark_of(i));
    if (inside && first[i] != i) atomic_max(report + kRepeated, mark_of(i));
  });
}

// Numbers the outputs, and fills the table that `allocate(outputs)` gives. Returns their keys.
template <class K>
const K* link_table(Context& ctx, Links<K> links, int offset_bits,
                    const std::function<Out<int32_t>(int64_t)>& allocate) {
  uint32_t* listed = links.sources;
  const std::vector<int64_t> starts = partition(ctx, links);
  const int64_t parts = starts.size() - 1;
  // Grouped links are a copy, which frees the first list.
  int32_t* ranks = listed == links.sources ? ctx.scratch<int32_t>(links.count)
                                           : reinterpret_cast<int32_t*>(listed);
  // A worker reuses its tree, unless that takes more memory than a tree for each part.
  int64_t most = 0;
  for (int64_t part = 0; part < parts; ++part)
    most = greater(most, starts[part + 1] - starts[part]);
  const bool reused = ctx.threads * most <= links.count;
  const int64_t room = reused ? ctx.threads * most : links.count;
  uint64_t* words = ctx.scratch<uint64_t>(room + ceil_div(room, 2));
  int32_t* before = reinterpret_cast<int32_t*>(words + room);
  std::vector<int64_t> first_rows(parts + 1, 0);
  parallel_tasks(ctx, parts, [&](int64_t part, int worker) {
    const int64_t begin = starts[part], own = reused ? worker * most : begin;
    first_rows[part + 1] = rank_keys(links.keys + begin, starts[part + 1] - begin, words + own,
                                     before + own, ranks + begin);
  });
  std::partial_sum(first_rows.begin(), first_rows.end(), first_rows.begin());

  const Out<int32_t> table = allocate(first_rows.back());
  const int64_t kept = lesser(first_rows.back(), table.dim(0)), volume = table.dim(1);
  K* out_keys = ctx.scratch<K>(kept);
  parallel_tasks(ctx, parts, [&](int64_t part, int) {
    const int64_t first = first_rows[part], size = lesser(first_rows[part + 1], kept) - first;
    if (size <= 0) return;
    simd([=, begin = starts[part], end = starts[part + 1], rows = table + first * volume,
          keys = out_keys + first](auto) {
      memset(rows, 0xff, size * volume * sizeof(int32_t));
      const uint32_t offset_mask = (1u << offset_bits) - 1;
#pragma GCC unroll 4
      for (int64_t at = begin; at < end; ++at) {
        const int64_t row = ranks[at];
        if (row >= size) continue;
        const uint32_t source = links.sources[at];
        keys[row] = links.keys[at];
        rows[row * volume + (source & offset_mask)] = int32_t(source >> offset_bits);
      }
    });
  });
  return out_keys;
}

template <class K, int D>
void strided(Context& ctx, const MapJob& job, const AllocateMap& allocate) {
  const Sites<K, D> sites(job.in.bounds, job.in.widths), outputs(job.out.bounds, job.out.widths);
  const Fan<K, D> fan(outputs, job.kernel, job.stride, job.padding, job.dilation, job.transposed);
  const int64_t volume = product(job.kernel);
  const int offset_bits = bit_width(volume - 1);
  std::fill_n(job.report, kFindings, -1);
  if (job.check) survey(ctx, job, sites);

  const Reaches reaches{D, fan.fan, fan.axes, sites.bounds, outputs.bounds, outputs.layout.shift};
  const Links<K> links = list_links<K>(ctx, job.coords, reaches, offset_bits);
  MapResults out;
  int64_t found = 0;
  const K* keys = link_table(ctx, links, offset_bits, [&](int64_t count) {
    found = count;
    out = allocate(ints(read(ctx, job.report, kFindings), found));
    return out.table;
  });
  const int64_t rows = out.table.dim(0), kept = lesser(found, rows);
  if (found > rows) job.report[kNeeded] = int32_t(found);
  for_each(ctx, kept, [=, coords = out.coords.data](int64_t m) {
    outputs.layout.unpack(keys[m], coords + m * (D + 1));
  });
  fill_bytes(ctx, out.coords + kept * (D + 1), 0xff, (rows - kept) * (D + 1) * sizeof(int32_t));
  fill_bytes(ctx, out.table + kept * volume, 0xff, (rows - kept) * volume * sizeof(int32_t));
}

}  // namespace vx::cpu::maps

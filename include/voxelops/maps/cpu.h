// Kernel maps on the CPU: forward cursors over sorted keys, and loops without data branches.
#pragma once

#include <voxelops/maps/job.h>
#include <voxelops/maps/report.h>
#include <voxelops/maps/search.h>

namespace vx::cpu::maps {

// Targets rise with the sorted keys, so each line of the kernel is one forward cursor.
template <class K, int D>
void search_lines(Context& ctx, const Lines<K, D>& lines, const K* sorted, const int32_t* rows,
                  K absent, Out<int32_t> table) {
  const int64_t n = table.dim(0), volume = table.dim(1), valid = lower_bound(sorted, n, absent);
  for (int64_t at = valid; at < n; ++at) std::fill_n(table + rows[at] * volume, volume, -1);
  if (valid == 0) return;
  struct Cursor {
    K delta;
    int32_t at;
  };
  parallel_ranges(ctx, Split(ctx, valid, 2048), [&](int64_t, int64_t begin, int64_t end) {
    std::vector<Cursor> storage(lines.count);
    for (int line = 0; line < lines.count; ++line) {
      const K delta = lines.delta(line);
      storage[line] = {delta, int32_t(lower_bound<K>(sorted, n, sorted[begin] + delta))};
    }
    simd([=, cursors = storage.data(), count = lines.count, width = lines.width](auto isa) {
      with_constant<3>(width, [&](auto width) {
        for (int64_t at = begin; at < end; ++at) {
          const int32_t* later = table + rows[lesser(at + 8, end - 1)] * volume;
          for (int k : {0, 16, 26}) __builtin_prefetch(later + lesser<int64_t>(k, volume), 1);
          int32_t* out = table + rows[at] * volume;
          const K key = sorted[at];
          for (int line = 0; line < count; ++line, out += width) {
            const K target = key + cursors[line].delta;
            const int64_t found = advance(isa, sorted, cursors[line].at, target);
            cursors[line].at = int32_t(found);
            match_line(sorted + found, rows + found, target, width, out);
          }
        }
      });
    });
  });
}

// Sorts the rows by key. Of equal keys the last stays, and the others go to the end as absent.
template <class K>
void sort_distinct(Context& ctx, const K* keys, int64_t n, int bits, K absent, K* sorted,
                   int32_t* rows) {
  sort_pairs<K>(ctx, keys, nullptr, n, bits, sorted, rows);
  const int64_t valid = lower_bound<K>(sorted, n, absent);
  int64_t kept = std::adjacent_find(sorted, sorted + valid) - sorted;
  for (int64_t at = kept; at < valid; ++at) {
    if (at + 1 < valid && sorted[at] == sorted[at + 1]) continue;
    sorted[kept] = sorted[at];
    std::swap(rows[kept++], rows[at]);
  }
  std::fill(sorted + kept, sorted + valid, absent);
}

template <class K, int D>
void submanifold(Context& ctx, const MapJob& job, Out<int32_t> table) {
  const Sites<K, D> sites(job.in.bounds, job.in.widths);
  const Lines<K, D> lines(sites.layout, job.kernel, job.dilation);
  const K absent = sites.layout.absent;
  const int32_t* coords = job.coords;
  const int64_t n = job.coords.dim(0);
  K* keys = ctx.scratch<K>(n);
  K* sorted = ctx.scratch<K>(n + kSearchStep);
  int32_t* rows = ctx.scratch<int32_t>(n + kSearchStep);
  for_each(ctx, n, [=](int64_t i) {
    const K key = sites.key(coords + i * (D + 1));
    keys[i] = key + (key == absent ? 0 : lines.centre);
  });
  std::fill_n(sorted + n, kSearchStep, absent);
  std::fill_n(rows + n, kSearchStep, -1);
  std::fill_n(job.report, kFindings, -1);
  if (job.check) {
    sort_pairs<K>(ctx, keys, nullptr, n, sites.layout.bits, sorted, rows);
    for_each(ctx, n, [=, report = job.report, padded = job.padded](int64_t i) {
      if (is_stray<D>(coords, i, keys[i] != absent, padded))
        atomic_max(report + kStray, mark_of(i));
      if (sorted[i] != absent && sorted[i] == sorted[i + 1]) {
        atomic_max(report + kRepeated, mark_of(rows[i + 1]));
      }
    });
  } else {
    sort_distinct<K>(ctx, keys, n, sites.layout.bits, absent, sorted, rows);
  }
  search_lines(ctx, lines, sorted, rows, absent, table);
}

// Lists the valid candidates only, and returns their number.
template <class K, int D>
int64_t list_links(Context& ctx, In<int32_t> coords, const Sites<K, D>& sites, const Fan<K, D>& fan,
                   int offset_bits, K* keys, int32_t* links) {
  const Split split(ctx, coords.dim(0), 2048);
  std::vector<int64_t> ends(split.parts);
  const auto list = [&](auto taps) {
    parallel_ranges(ctx, split, [&](int64_t part, int64_t begin, int64_t end) {
      simd([=, last = &ends[part]](auto) {
        int64_t at = begin * fan.fan;
        for (int64_t i = begin; i < end; ++i) {
          const int32_t* row = coords + i * (D + 1);
          const auto emit = [&](K key, uint32_t offset, bool valid) {
            keys[at] = key;
            links[at] = int32_t(uint32_t(i) << offset_bits | offset);
            at += valid;
          };
          const bool inside = sites.key(row) != sites.layout.absent;
          fan.template visit<decltype(taps)::value>(row, inside, emit);
        }
        *last = at;
      });
    });
  };
  // Two taps on each axis: the usual kernel of 3 with a stride of 2.
  if (std::all_of(fan.axes, fan.axes + D, [](const Reach& axis) { return axis.fan == 2; })) {
    list(std::integral_constant<int, 2>());
  } else {
    list(std::integral_constant<int, 0>());
  }
  int64_t count = ends[0];
  for (int part = 1; part < split.parts; ++part) {
    const int64_t begin = split.begin(part) * fan.fan, size = ends[part] - begin;
    memmove(keys + count, keys + begin, size * sizeof(K));
    memmove(links + count, links + begin, size * sizeof(int32_t));
    count += size;
  }
  return count;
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

// Output m has the links from `starts[m]` to `starts[m + 1]`, each an input row above
// `offset_bits` bits of kernel offset.
inline void link_table(Context& ctx, const int32_t* links, const int32_t* starts, int offset_bits,
                       int64_t outputs, Out<int32_t> table) {
  const int64_t volume = table.dim(1), block = 1 + 4096 / volume;
  for_each(
      ctx, ceil_div(outputs, block),
      [=](int64_t b) {
        const int64_t begin = b * block, end = lesser(begin + block, outputs);
        memset(table + begin * volume, 0xff, (end - begin) * volume * sizeof(int32_t));
        // One flat loop over the links, because runs are short and their lengths unpredictable.
        for (int64_t m = begin, at = starts[begin]; m < end; m += ++at == starts[m + 1]) {
          const uint32_t link = links[at];
          table[m * volume + (link & ((1u << offset_bits) - 1))] = int32_t(link >> offset_bits);
        }
      },
      16);
}

// Sorts every (output, input, offset) triple by output.
template <class K, int D>
void strided(Context& ctx, const MapJob& job, const AllocateMap& allocate) {
  const Sites<K, D> sites(job.in.bounds, job.in.widths), outputs(job.out.bounds, job.out.widths);
  const Fan<K, D> fan(outputs, job.kernel, job.stride, job.padding, job.dilation, job.transposed);
  const int64_t room = job.coords.dim(0) * fan.fan + 1, volume = product(job.kernel);
  const int offset_bits = bit_width(volume - 1);
  std::fill_n(job.report, kFindings, -1);
  if (job.check) survey(ctx, job, sites);

  K *keys = ctx.scratch<K>(room), *sorted = ctx.scratch<K>(room);
  int32_t *unsorted = ctx.scratch<int32_t>(room), *links = ctx.scratch<int32_t>(room);
  const int64_t count = list_links<K, D>(ctx, job.coords, sites, fan, offset_bits, keys, unsorted);
  sort_pairs<K>(ctx, keys, unsorted, count, outputs.layout.bits, sorted, links);
  int32_t *starts = unsorted, found;
  sorted[count] = outputs.layout.absent;
  starts[0] = 0;
  select(
      ctx, count, [=](int64_t at) -> bool { return sorted[at] != sorted[at + 1]; },
      [=](int64_t at, int64_t m) {
        keys[m] = sorted[at];
        starts[m + 1] = int32_t(at + 1);
      },
      &found);

  const MapResults out = allocate(ints(read(ctx, job.report, kFindings), found));
  const int64_t rows = out.table.dim(0), kept = lesser<int64_t>(found, rows);
  if (found > rows) job.report[kNeeded] = found;
  for_each(ctx, kept, [=, coords = out.coords.data](int64_t m) {
    outputs.layout.unpack(keys[m], coords + m * (D + 1));
  });
  link_table(ctx, links, starts, offset_bits, kept, out.table);
  fill_bytes(ctx, out.coords + kept * (D + 1), 0xff, (rows - kept) * (D + 1) * sizeof(int32_t));
  fill_bytes(ctx, out.table + kept * volume, 0xff, (rows - kept) * volume * sizeof(int32_t));
}

// A batch size of at most `limit` that covers the rows.
inline int64_t batch_bound(In<int32_t> coords, int64_t limit) {
  const int64_t columns = coords.dim(1);
  int32_t largest = 0;
  for (int64_t i = 0; i < coords.dim(0); ++i) largest = greater(largest, coords[i * columns]);
  return lesser(int64_t(largest) + 1, limit);
}

}  // namespace vx::cpu::maps

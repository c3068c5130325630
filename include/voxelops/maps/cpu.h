// Kernel maps on the CPU. A submanifold one is forward cursors over sorted keys.
#pragma once

#include <voxelops/maps/cpu_strided.h>
#include <voxelops/maps/cpu_window.h>
#include <voxelops/maps/search.h>

namespace vx::cpu::maps {

// The sites by key. In all three lists, at least kMostWindowKeys absent entries follow them.
template <class K>
struct Sorted {
  const K* keys;
  const int32_t *narrow, *rows;  // `narrow` has the keys' low 32 bits
};

// Targets rise with the sorted keys, so each line of the kernel is one forward cursor.
template <class K>
struct Cursors {
  const K* deltas;
  int32_t *places, *next;
  int count;
};

// The table's row for the site at `at`.
template <class Tag, class K, class Width>
VX_FN void search_site(Tag isa, Sorted<K> sorted, Cursors<K> lines, Width width, int64_t at,
                       int32_t* out) {
  const K key = sorted.keys[at];
  for (int line = 0; line < lines.count; ++line, out += width) {
    const K target = key + lines.deltas[line];
    const int64_t found = advance(isa, sorted.keys, lines.places[line], target);
    lines.places[line] = int32_t(found);
    match_line(sorted.keys + found, sorted.rows + found, target, width, out);
  }
}

// The table's columns for a vector of sites from `at` on. Their keys must be distinct. It gives up,
// with the cursors unmoved, where wide keys lie too far apart for 32-bit lanes.
template <class Search, class K, class Width>
VX_FN bool search_sites(const Sorted<K>& sorted, Cursors<K>& lines, Width width, int64_t at,
                        int32_t* columns) {
  constexpr int kLanes = Search::kLanes;
  constexpr bool kWide = sizeof(K) > 4;
  const K key = sorted.keys[at], span = sorted.keys[at + kLanes - 1] - key + K(width - 1);
  if (kWide && span > INT32_MAX / 2) return false;
  for (int line = 0; line < lines.count; ++line, columns += width * kLanes) {
    const K target = key + lines.deltas[line];
    int64_t place = lines.places[line];
    const auto is_near = [&] {
      return !kWide || (target - sorted.keys[place] < INT32_MAX &&
                        sorted.keys[place + 2 * kLanes - 1] - target < INT32_MAX);
    };
    const auto match = [&](bool first) {
      const Window window{sorted.narrow + place, sorted.rows + place, sorted.narrow + at,
                          kWide ? int32_t(target) : 0, int32_t(kWide ? key : key - target)};
      return Search::match(window, int(width), first, columns);
    };
    if (!is_near()) return false;
    int passed = match(true);
    while (sorted.keys[place + 2 * kLanes - 1] < target + span) {
      place += 2 * kLanes;
      if (!is_near()) return false;
      passed = match(false);
    }
    // The last site's line may have begun in the window before.
    lines.next[line] = int32_t(greater<int64_t>(place + passed - (width - 1), 0));
  }
  std::swap(lines.places, lines.next);
  return true;
}

template <class Search>
VX_FN void store_rows(const int32_t* columns, int64_t volume, int32_t* const* rows) {
  constexpr int kLanes = Search::kLanes, kSide = Search::kSide;
  for (int j = 0; volume >= kSide && j < kLanes; j += kSide) {
    for (int64_t done = 0; done < volume; done += kSide) {
      const int64_t k = lesser(done, volume - kSide);
      Search::transpose(columns + k * kLanes + j, kLanes, rows + j, k);
    }
  }
  for (int64_t k = 0; volume < kSide && k < volume; ++k) {
    for (int j = 0; j < kLanes; ++j) rows[j][k] = columns[k * kLanes + j];
  }
}

// `deltas` lead from a site's key to that of each line's first offset.
template <class K>
void search_lines(Context& ctx, const std::vector<K>& deltas, const Sorted<K>& sorted, K absent,
                  bool distinct, Out<int32_t> table) {
  const int64_t n = table.dim(0), volume = table.dim(1);
  const int64_t valid = lower_bound(sorted.keys, n, absent);
  for (int64_t at = valid; at < n; ++at) std::fill_n(table + sorted.rows[at] * volume, volume, -1);
  if (valid == 0) return;
  const int count = int(deltas.size());
  parallel_ranges(ctx, Split(ctx, valid, 4096), [&](int64_t, int64_t begin, int64_t end) {
    constexpr int kBlock = kMostWindowKeys / 2;
    std::vector<int32_t> storage(2 * count + (volume + 1) * kBlock);
    int32_t *places = storage.data(), *columns = places + 2 * count;
    columns += -uintptr_t(columns) % 64 / sizeof(int32_t);
    for (int line = 0; line < count; ++line) {
      places[line] = int32_t(lower_bound<K>(sorted.keys, n, sorted.keys[begin] + deltas[line]));
    }
    const Cursors<K> first{deltas.data(), places, places + count, count};
    simd([=, width = volume / count](auto isa) {
      using Search = WindowSearch<decltype(isa)>;
      // A site's row. Unsorted rows lie anywhere, so this also asks for a later site's.
      const auto row_at = [=](int64_t at) {
        const int32_t* later = table + sorted.rows[lesser(at + kBlock, end - 1)] * volume;
        for (int k : {0, 16, 26}) __builtin_prefetch(later + lesser<int64_t>(k, volume), 1);
        for (int k = 32; k < 128 && k < volume; k += 16) __builtin_prefetch(later + k, 1);
        return table + sorted.rows[at] * volume;
      };
      Cursors<K> cursors = first;
      with_constant<3>(width, [&](auto width) {
        for (int64_t at = begin; at < end;) {
          if constexpr (Search::kLanes > 0) {
            if (distinct && at + Search::kLanes <= end &&
                search_sites<Search>(sorted, cursors, width, at, columns)) {
              int32_t* rows[Search::kLanes];
              for (int32_t*& row : rows) row = row_at(at++);
              store_rows<Search>(columns, volume, rows);
              continue;
            }
          }
          for (const int64_t stop = lesser(at + kBlock, end); at < stop; ++at) {
            search_site(isa, sorted, cursors, width, at, row_at(at));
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
  K* sorted = ctx.scratch<K>(n + kMostWindowKeys);
  int32_t* rows = ctx.scratch<int32_t>(n + kMostWindowKeys);
  for_each(ctx, n, [=](int64_t i) {
    const K key = sites.key(coords + i * (D + 1));
    keys[i] = key + (key == absent ? 0 : lines.centre);
  });
  std::fill_n(sorted + n, kMostWindowKeys, absent);
  std::fill_n(rows + n, kMostWindowKeys, -1);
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
  int32_t* narrow = reinterpret_cast<int32_t*>(sorted);
  if constexpr (sizeof(K) > 4) {
    const int64_t count = lower_bound<K>(sorted, n, absent) + kMostWindowKeys;
    narrow = ctx.scratch<int32_t>(count);
    for_each(ctx, count, [=](int64_t i) { narrow[i] = int32_t(sorted[i]); });
  }
  std::vector<K> deltas(lines.count);
  for (int line = 0; line < lines.count; ++line) deltas[line] = lines.delta(line);
  search_lines<K>(ctx, deltas, {sorted, narrow, rows}, absent, job.report[kRepeated] < 0, table);
}

// A batch size of at most `limit` that covers the rows.
inline int64_t batch_bound(In<int32_t> coords, int64_t limit) {
  const int64_t columns = coords.dim(1);
  int32_t largest = 0;
  for (int64_t i = 0; i < coords.dim(0); ++i) largest = greater(largest, coords[i * columns]);
  return lesser(int64_t(largest) + 1, limit);
}

}  // namespace vx::cpu::maps

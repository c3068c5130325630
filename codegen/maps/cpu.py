"""Kernel maps on the CPU: forward cursors over sorted keys, and loops without data branches."""

_SEARCH_LINES = """
    constexpr int kSearchPadding = kSearchStep;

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
"""

_LIST_LINKS = """
    // Lists the valid candidates only, and returns their number.
    template <class K, int D>
    int64_t list_links(Context& ctx, In<int32_t> coords, const Sites<K, D>& sites,
                       const Fan<K, D>& fan, int offset_bits, K* keys, int32_t* links) {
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
"""

HELPERS = (_SEARCH_LINES, _LIST_LINKS)

BATCH_BOUND = """
    const int64_t columns = coords.dim(1);
    int32_t largest = 0;
    for (int64_t i = 0; i < coords.dim(0); ++i) largest = greater(largest, coords[i * columns]);
    return lesser(int64_t(largest) + 1, limit);
"""

LINK_TABLE = """
    const int64_t volume = table.dim(1), block = 1 + 4096 / volume;
    for_each(ctx, ceil_div(table.dim(0), block), [=](int64_t b) {
      const int64_t begin = b * block, end = lesser(begin + block, table.dim(0));
      memset(table + begin * volume, 0xff, (end - begin) * volume * sizeof(int32_t));
      // One flat loop over the links, because runs are short and their lengths unpredictable.
      for (int64_t m = begin, at = starts[begin]; m < end; m += ++at == starts[m + 1]) {
        const uint32_t link = links[at];
        table[m * volume + (link & ((1u << offset_bits) - 1))] = int32_t(link >> offset_bits);
      }
    }, 16);
"""

REVERSE = """
    const int64_t n = reverse.dim(0), volume = table.dim(1);
    fill_bytes(ctx, reverse, 0xff, reverse.numel() * sizeof(int32_t));
    for_each(ctx, table.dim(0), [=](int64_t m) {
      const int32_t* row = table + m * volume;
      for_owned(volume, [=](int64_t k) { return within(row[k], n); },
                [=](int64_t k) { reverse[row[k] * volume + k] = int32_t(m); });
    }, 2048);
"""

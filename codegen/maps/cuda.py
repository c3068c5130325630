"""Kernel maps on CUDA: a binary search for each line, and a fixed number of links for each row."""

_SEARCH_LINES = """
    constexpr int kSearchPadding = 2;

    // Neighbouring threads take one row's lines, so they write one stretch of the table.
    template <class K, int D>
    void search_lines(Context& ctx, const Lines<K, D>& lines, const K* sorted, const int32_t* rows,
                      K absent, Out<int32_t> table) {
      const int64_t n = table.dim(0);
      for_each(ctx, n * lines.count, VX_LAMBDA(int64_t task) {
        const int64_t at = task / lines.count;
        const int line = int(task - at * lines.count);
        int32_t* out = table + rows[at] * table.dim(1) + line * lines.width;
        if (sorted[at] == absent) {
          for (int x = 0; x < lines.width; ++x) out[x] = -1;
          return;
        }
        const K target = sorted[at] + lines.delta(line);
        const int64_t found = lower_bound(sorted, n, target);
        match_line(sorted + found, rows + found, target, lines.width, out);
      });
    }
"""

_LIST_LINKS = """
    // Lists every candidate, so the count needs no sync. Those not valid get the absent key.
    template <class K, int D>
    int64_t list_links(Context& ctx, In<int32_t> coords, const Sites<K, D>& sites,
                       const Fan<K, D>& fan, int offset_bits, K* keys, int32_t* links) {
      for_each(ctx, coords.dim(0), VX_LAMBDA(int64_t i) {
        const int32_t* row = coords + i * (D + 1);
        const bool inside = sites.key(row) != sites.layout.absent;
        int64_t at = i * fan.fan;
        fan.visit(row, inside, [&](K key, uint32_t offset, bool valid) {
          keys[at] = valid ? key : fan.outputs.layout.absent;
          links[at++] = int32_t(uint32_t(i) << offset_bits | offset);
        });
      });
      return coords.dim(0) * fan.fan;
    }
"""

HELPERS = (_SEARCH_LINES, _LIST_LINKS)

LINK_TABLE = """
    const int64_t volume = table.dim(1);
    fill_bytes(ctx, table, 0xff, table.numel() * sizeof(int32_t));
    for_each(ctx, table.dim(0), VX_LAMBDA(int64_t m) {
      for (int64_t at = starts[m]; at < starts[m + 1]; ++at) {
        const uint32_t link = links[at];
        table[m * volume + (link & ((1u << offset_bits) - 1))] = int32_t(link >> offset_bits);
      }
    });
"""

REVERSE = """
    const int64_t n = reverse.dim(0), volume = table.dim(1);
    fill_bytes(ctx, reverse, 0xff, reverse.numel() * sizeof(int32_t));
    for_each(ctx, table.numel(), VX_LAMBDA(int64_t at) {
      const int64_t row = table[at], m = at / volume;
      if (within(row, n)) reverse[row * volume + at - m * volume] = int32_t(m);
    });
"""

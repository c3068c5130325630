"""Keys on the CPU. Table probes go a block at a time, so that their cache misses overlap."""

HELPERS = """
    using Word = int32_t;
    constexpr int kWordBits = 31;
    constexpr int64_t kSurveyRows = 1024;

    template <class I>
    int bits_to_sort(const PackedRows<I>& rows, int low) {
      return lesser(rows.total_bits() - low, kWordBits);
    }

    // With the columns' number and widths known outside the loop, it vectorises.
    template <class I>
    void lowest_words(Context& ctx, PackedRows<I> rows, int64_t n, int bits, Word* words) {
      int32_t spare[kMaxColumns] = {};
      std::copy_n(rows.spare, rows.columns, spare);
      with_constant<3, 4>(rows.columns, [&](auto columns) {
        for_each(ctx, n, [=](int64_t i) {
          words[i] = Word(PackedRows<I>{rows.rows, int(columns), spare}.word(i, 0, bits));
        });
      });
    }

    // The bits in which some keys differ. The others need no sorting pass.
    template <class K>
    K varying_bits(Context&, const K* keys, int64_t n) {
      K varying = 0;
      for (int64_t i = 0; i < n; ++i) varying |= keys[i] ^ keys[0];
      return varying;
    }

    VX_FN int ones(uint64_t word) { return __builtin_popcountll(word); }

    // Calls `visit(i, hash, slot)` in order, with the slot that holds given[i] or would take it.
    template <class K, class Visit>
    void probe(const K* given, int64_t begin, int64_t end, Slots slots, const K* keys,
               Visit visit) {
      constexpr int kBlock = 64;
      uint32_t hashes[kBlock], from[kBlock];
      for (int64_t base = begin; base < end; base += kBlock) {
        const int size = int(lesser<int64_t>(kBlock, end - base));
        for (int j = 0; j < size; ++j) {
          hashes[j] = hash_key(given[base + j]);
          __builtin_prefetch(slots.words + slots.home(hashes[j]));
        }
        for (int j = 0; j < size; ++j) {
          from[j] = slots.candidate(slots.home(hashes[j]), hashes[j]);
          __builtin_prefetch(keys + greater(slots.entry(slots.words[from[j]]), 0));
        }
        for (int j = 0; j < size; ++j) {
          visit(base + j, hashes[j], slots.find(from[j], hashes[j], given[base + j], keys));
        }
      }
    }
"""

INSERT = """
    const Slots slots(index, index.dim(0));
    if (relink) {
      fill_bytes(ctx, index, 0xff, index.dim(0) * sizeof(int32_t));
      probe<K>(keys, 0, size, slots, keys, [=](int64_t entry, uint32_t hash, uint32_t slot) {
        slots.words[slot] = slots.word(hash, entry);
      });
    }
    probe<K>(given, 0, given.dim(0), slots, keys, [&](int64_t i, uint32_t hash, uint32_t slot) {
      if (slots.words[slot] == Slots::kEmpty) {
        keys[size] = given[i];
        slots.words[slot] = slots.word(hash, size++);
      }
      entries[i] = slots.entry(slots.words[slot]);
    });
    return size;
"""

FIND = """
    const Slots slots(index, index.dim(0));
    parallel_ranges(ctx, Split(ctx, given.dim(0)), [&](int64_t, int64_t begin, int64_t end) {
      probe<K>(given, begin, end, slots, keys, [=](int64_t i, uint32_t, uint32_t slot) {
        const int32_t entry = slots.entry(slots.words[slot]);
        entries[i] = entry;
        found[i] = entry >= 0;
      });
    });
"""

STORE_LAST = """
    for (int64_t i = 0; i < given.dim(0); ++i) {
      if (entries[i] >= 0) values[entries[i]] = given[i];
    }
"""

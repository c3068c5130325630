"""Keys on CUDA. Races decide which slot a key gets, and nothing that a caller can see."""

HELPERS = """
    using Word = int64_t;
    constexpr int kWordBits = 63;
    constexpr int64_t kSurveyRows = 32;

    // Learning which bits are in use would cost a wait for the device, so all are sorted.
    template <class I>
    int bits_to_sort(const PackedRows<I>&, int) {
      return kWordBits;
    }

    template <class K>
    K varying_bits(Context&, const K*, int64_t) {
      return -1;
    }

    template <class I>
    void lowest_words(Context& ctx, PackedRows<I> rows, int64_t n, int bits, Word* words) {
      for_each(ctx, n, VX_LAMBDA(int64_t i) { words[i] = Word(rows.word(i, 0, bits)); });
    }

    __device__ inline int ones(uint64_t word) { return __popcll(word); }

    // Returns the key's slot, which ends up with the least entry that claims it. Entries from
    // `size` on stand for the given keys.
    template <class K>
    __device__ uint32_t claim(Slots slots, const K* keys, int64_t size, const K* given,
                              int64_t entry) {
      const K key = entry < size ? keys[entry] : given[entry - size];
      const uint32_t hash = hash_key(key), mine = slots.word(hash, entry);
      for (uint32_t slot = slots.home(hash);; slot = slots.next(slot)) {
        const uint32_t seen = atomicCAS(slots.words + slot, Slots::kEmpty, mine);
        if (seen == Slots::kEmpty) return slot;
        if (!slots.may_hold(seen, hash)) continue;
        const int64_t owner = slots.entry(seen);
        if ((owner < size ? keys[owner] : given[owner - size]) != key) continue;
        if (mine < seen) atomicMin(slots.words + slot, mine);
        return slot;
      }
    }
"""

INSERT = """
    const Slots slots(index, index.dim(0));
    const int64_t n = given.dim(0);
    int32_t* rank = ctx.scratch<int32_t>(2 * n + 1);
    uint32_t* slot_of = reinterpret_cast<uint32_t*>(rank + n + 1);
    if (relink) {
      fill_bytes(ctx, index, 0xff, index.dim(0) * sizeof(int32_t));
      for_each(ctx, size, VX_LAMBDA(int64_t entry) { claim<K>(slots, keys, size, given, entry); });
    }
    for_each(ctx, n, VX_LAMBDA(int64_t i) {
      slot_of[i] = claim<K>(slots, keys, size, given, size + i);
    });
    for_each(ctx, n, VX_LAMBDA(int64_t i) { entries[i] = slots.entry(slots.words[slot_of[i]]); });
    exclusive_scan(ctx, n, VX_LAMBDA(int64_t i) -> int32_t {
      return entries[i] == size + i;
    }, rank);
    for_each(ctx, n, VX_LAMBDA(int64_t i) {
      const int64_t first = entries[i] - size;
      if (first < 0) return;
      const int64_t entry = size + rank[first];
      entries[i] = int32_t(entry);
      if (first != i) return;
      keys[entry] = given[i];
      slots.words[slot_of[i]] = slots.word(hash_key(given[i]), entry);
    });
    return size + read(ctx, rank + n, 1)[0];
"""

FIND = """
    const Slots slots(index, index.dim(0));
    for_each(ctx, given.dim(0), VX_LAMBDA(int64_t i) {
      const uint32_t hash = hash_key(given[i]);
      entries[i] = slots.entry(slots.words[slots.find<K>(slots.home(hash), hash, given[i], keys)]);
      found[i] = entries[i] >= 0;
    });
"""

STORE_LAST = """
    // Only the entries in use are initialised, so the time does not depend on the table's size.
    const int64_t n = given.dim(0);
    int32_t* last = ctx.scratch<int32_t>(values.dim(0));
    for_each(ctx, n, VX_LAMBDA(int64_t i) {
      if (entries[i] >= 0) last[entries[i]] = -1;
    });
    for_each(ctx, n, VX_LAMBDA(int64_t i) {
      if (entries[i] >= 0) atomicMax(last + entries[i], int32_t(i));
    });
    for_each(ctx, n, VX_LAMBDA(int64_t i) {
      if (entries[i] >= 0 && last[entries[i]] == i) values[entries[i]] = given[i];
    });
"""

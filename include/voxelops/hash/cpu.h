// Hash tables on the CPU. Probes go a block at a time, so that their cache misses overlap.
#pragma once

#include <voxelops/cpu/runtime.h>
#include <voxelops/hash/slots.h>

namespace vx::cpu::hash {

// Calls `visit(i, hash, slot)` in order, with the slot that holds given[i] or would take it.
template <class K, class Visit>
void probe(const K* given, int64_t begin, int64_t end, Slots slots, const K* keys, Visit visit) {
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

template <class K>
void link(Context&, Slots slots, const K* keys, int64_t size) {
  probe<K>(keys, 0, size, slots, keys, [=](int64_t entry, uint32_t hash, uint32_t slot) {
    slots.words[slot] = slots.word(hash, entry);
  });
}

// Writes each key's entry, or -1.
template <class K>
void find_entries(Context& ctx, Slots slots, const K* keys, In<K> given, int32_t* entries) {
  parallel_ranges(ctx, Split(ctx, given.dim(0)), [&](int64_t, int64_t begin, int64_t end) {
    probe<K>(given, begin, end, slots, keys, [=](int64_t i, uint32_t, uint32_t slot) {
      entries[i] = slots.entry(slots.words[slot]);
    });
  });
}

// `values[entries[i]] = given[i]`, in order. An entry of -1 is skipped.
template <class V>
class LastWriter {
 public:
  LastWriter(Context&, int64_t /*capacity*/) {}

  void store(Context&, In<V> given, const int32_t* entries, V* values) const {
    for (int64_t i = 0; i < given.dim(0); ++i) {
      if (entries[i] >= 0) values[entries[i]] = given[i];
    }
  }
};

// Appends the new keys with values of 0, and writes each key's entry and the new size.
template <class K, class V>
void append(Context&, Table<K, V> table, int64_t size, In<K> given, int32_t* entries,
            int64_t* count) {
  const Slots slots = table.slots;
  const int64_t before = size;
  probe<K>(given, 0, given.dim(0), slots, table.keys, [&](int64_t i, uint32_t hash, uint32_t slot) {
    if (slots.words[slot] == Slots::kEmpty) {
      table.keys[size] = given[i];
      slots.words[slot] = slots.word(hash, size++);
    }
    entries[i] = slots.entry(slots.words[slot]);
  });
  std::fill(table.values + before, table.values + size, 0);
  *count = size;
}

}  // namespace vx::cpu::hash

// `cpu.h`'s functions on CUDA. Races decide which slot a key gets, and nothing that a caller can
// see.
#pragma once

#include <voxelops/cuda/primitives.h>
#include <voxelops/hash/slots.h>

namespace vx::cuda::hash {

// Gives a free slot to an entry whose key no other has.
__device__ inline void occupy(Slots slots, uint32_t hash, int64_t entry) {
  uint32_t slot = slots.home(hash);
  for (uint32_t left = slots.last; left; --left, slot = slots.next(slot)) {
    const uint32_t empty = Slots::kEmpty;
    if (atomicCAS(slots.words + slot, empty, slots.word(hash, entry)) == empty) return;
  }
}

template <class K>
void link(Context& ctx, Slots slots, const K* keys, int64_t size) {
  for_each(ctx, size, VX_LAMBDA(int64_t entry) { occupy(slots, hash_key(keys[entry]), entry); });
}

template <class K>
void find_entries(Context& ctx, Slots slots, const K* keys, In<K> given, int32_t* entries) {
  for_each(
      ctx, given.dim(0), VX_LAMBDA(int64_t i) {
        const uint32_t hash = hash_key(given[i]);
        entries[i] =
            slots.entry(slots.words[slots.find<K>(slots.home(hash), hash, given[i], keys)]);
      });
}

// Takes its memory first, so that an insert cannot fail after it has begun.
template <class V>
class LastWriter {
 public:
  LastWriter(Context& ctx, int64_t capacity) : last_(ctx.scratch<int32_t>(capacity)) {}

  // Only the entries in use are initialised, so the time does not depend on the table's size.
  void store(Context& ctx, In<V> given, const int32_t* entries, V* values) const {
    const int64_t n = given.dim(0);
    int32_t* last = last_;
    for_each(
        ctx, n, VX_LAMBDA(int64_t i) {
          if (entries[i] >= 0) last[entries[i]] = -1;
        });
    for_each(
        ctx, n, VX_LAMBDA(int64_t i) {
          if (entries[i] >= 0) atomicMax(last + entries[i], int32_t(i));
        });
    for_each(
        ctx, n, VX_LAMBDA(int64_t i) {
          if (entries[i] >= 0 && last[entries[i]] == i) values[entries[i]] = given[i];
        });
  }

 private:
  int32_t* last_;
};

// The keys are numbered first, so the table changes only once all the memory is there.
template <class K, class V>
void append(Context& ctx, Table<K, V> table, int64_t size, In<K> given, int32_t* entries,
            int64_t* count) {
  const int64_t n = given.dim(0);
  int32_t* first = ctx.scratch<int32_t>(2 * n + 1);
  int32_t* rank = first + n;
  find_entries<K>(ctx, table.slots, table.keys, given, entries);
  first_occurrence<K>(ctx, given, n, first);
  exclusive_scan(
      ctx, n, VX_LAMBDA(int64_t i)->int32_t { return entries[i] < 0 && first[i] == i; }, rank);
  for_each(
      ctx, n + 1, VX_LAMBDA(int64_t i) {
        if (i == n) {
          *count = size + rank[n];
        } else if (entries[i] < 0) {
          const int64_t entry = entries[i] = int32_t(size + rank[first[i]]);
          if (first[i] != i) return;
          table.keys[entry] = given[i];
          table.values[entry] = 0;
          occupy(table.slots, hash_key(given[i]), entry);
        }
      });
}

}  // namespace vx::cuda::hash

// `cpu.h`'s functions on CUDA. Races decide which slot a key gets, and nothing that a caller can
// see.
#pragma once

#include <voxelops/cuda/primitives.h>
#include <vx/hash/kernels.h>

namespace vx::cuda::hash {

template <class K>
void link(Context& ctx, Slots slots, const K* keys, int64_t size) {
  LinkKeys<K>::launch(ctx, size, slots, keys);
}

template <class K>
void find_entries(Context& ctx, Slots slots, const K* keys, In<K> given, int32_t* entries) {
  FindEntries<K>::launch(ctx, given.dim(0), slots, keys, given, entries);
}

// Takes its memory first, so that an insert cannot fail after it has begun.
template <class V>
class LastWriter {
 public:
  LastWriter(Context& ctx, int64_t capacity) : last_(ctx.scratch<int32_t>(capacity)) {}

  // Only the entries in use are initialised, so the time does not depend on the table's size.
  void store(Context& ctx, In<V> given, const int32_t* entries, V* values) const {
    const int64_t n = given.dim(0);
    ClearWriters::launch(ctx, n, entries, last_);
    FindLastWriters::launch(ctx, n, entries, last_);
    WriteValues<V>::launch(ctx, n, entries, last_, given, values);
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
  MarkNewKeys::launch(ctx, n + 1, entries, first, rank);
  exclusive_sum(ctx, rank, n + 1);
  AppendKeys<K, V>::launch(ctx, n + 1, table, size, given, first, rank, entries, count);
}

}  // namespace vx::cuda::hash

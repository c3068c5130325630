// Hash tables.
#pragma once

#include <voxelops/core/device.h>
#include <vx/hash/declared.h>
#include <vx/hash/kernels.h>

#ifdef VX_CUDA
#include <voxelops/hash/cuda.h>
#else
#include <voxelops/hash/cpu.h>
#endif

namespace vx::VX_DEVICE::hash {

inline void validate_capacity(int64_t capacity) {
  require(0 < capacity && capacity <= int64_t(1) << 31 && (capacity & (capacity - 1)) == 0,
          "the capacity must be a power of two, up to 2^31, got ", capacity);
}

template <class K>
void validate(const HashIndexOp<K>& op) {
  validate_capacity(op.capacity);
  require_range("size", op.size, 0, op.capacity);
}

template <class K>
void hash_index(Context& ctx, const HashIndexOp<K>& op) {
  const Out<int32_t> slots = op.slots(ctx);
  fill_bytes(ctx, slots, 0xff, slots.numel() * sizeof(int32_t));
  link<K>(ctx, Slots(slots, slots.numel()), op.keys, op.size);
}

template <class K, class V>
void validate(const HashInsertOp<K, V>& op) {
  validate_capacity(op.capacity);
  require_range("size", op.size, 0, op.capacity - op.n);
}

template <class K, class V>
void hash_insert(Context& ctx, const HashInsertOp<K, V>& op) {
  const Table<K, V> table{Slots(op.slots, op.slots.numel()), op.keys, op.values};
  const LastWriter<V> writer(ctx, op.given_values ? op.capacity : 0);
  int32_t* entries = ctx.scratch<int32_t>(op.n);
  append<K, V>(ctx, table, op.size, op.given, entries, op.count);
  writer.store(ctx, op.given_values, entries, op.values);
}

template <class K, class V>
void validate(const HashQueryOp<K, V>& op) {
  validate_capacity(op.capacity);
}

template <class K, class V>
void hash_query(Context& ctx, const HashQueryOp<K, V>& op) {
  V* out = op.out(ctx);
  bool* found = op.found(ctx);
  int32_t* entries = ctx.scratch<int32_t>(op.n);
  find_entries<K>(ctx, Slots(op.slots, op.slots.numel()), op.keys, op.given, entries);
  ReadValues<V>::launch(ctx, op.n, entries, op.values, out, found);
}

template <class K, class V>
void validate(const HashUpdateOp<K, V>& op) {
  validate_capacity(op.capacity);
}

template <class K, class V>
void hash_update(Context& ctx, const HashUpdateOp<K, V>& op) {
  const LastWriter<V> writer(ctx, op.capacity);
  bool* found = op.found(ctx);
  int32_t* entries = ctx.scratch<int32_t>(op.n);
  find_entries<K>(ctx, Slots(op.slots, op.slots.numel()), op.keys, op.given, entries);
  MarkFound::launch(ctx, op.n, entries, found);
  writer.store(ctx, op.given_values, entries, op.values);
}

}  // namespace vx::VX_DEVICE::hash

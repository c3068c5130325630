// Scan, sort and hashing on CUDA. `cpu/primitives.h` states what each function returns.
#pragma once

#include <voxelops/core/keys.h>
#include <voxelops/cuda/runtime.h>

namespace vx::cuda {

template <class F>
struct StoreValues {
  int64_t n;
  F value;
  int32_t* out;

  __device__ void operator()(int64_t i) const { out[i] = i < n ? int32_t(value(i)) : 0; }
};

template <class F>
void exclusive_scan(Context& ctx, int64_t n, const F& value, int32_t* sums) {
  for_each(ctx, n + 1, StoreValues<F>{n, value, sums});
  platform::exclusive_sum(ctx, sums, n + 1);
}

template <class Emit>
struct EmitChosen {
  int64_t n;
  const int32_t* ranks;
  Emit emit;
  int32_t* count;

  __device__ void operator()(int64_t i) const {
    if (i == n) {
      *count = ranks[n];
    } else if (ranks[i] != ranks[i + 1]) {
      emit(i, int64_t(ranks[i]));
    }
  }
};

template <class Chosen, class Emit>
void select(Context& ctx, int64_t n, const Chosen& chosen, const Emit& emit, int32_t* count) {
  int32_t* ranks = ctx.scratch<int32_t>(n + 1);
  exclusive_scan(ctx, n, chosen, ranks);
  for_each(ctx, n + 1, EmitChosen<Emit>{n, ranks, emit, count});
}

template <class K>
void sort_pairs(Context& ctx, const K* keys, const int32_t* values, int64_t n, int bits,
                K* sorted_keys, int32_t* sorted_values) {
  using U = std::make_unsigned_t<K>;
  if (n == 0) return;
  if (!values) {
    int32_t* positions = ctx.scratch<int32_t>(n);
    for_each(ctx, n, VX_LAMBDA(int64_t i) { positions[i] = int32_t(i); });
    values = positions;
  }
  platform::radix_sort(ctx, reinterpret_cast<const U*>(keys), values, n, bits,
                       reinterpret_cast<U*>(sorted_keys), sorted_values);
}

// A slot belongs to one key for good and holds the least position seen with it, so the order in
// which threads arrive decides where a key lands and nothing else.
template <class K>
void first_occurrence(Context& ctx, const K* keys, int64_t n, int32_t* first) {
  const uint32_t slots = uint32_t(2 * n + 1), empty = UINT32_MAX;
  uint32_t* table = ctx.scratch<uint32_t>(slots);
  fill_bytes(ctx, table, 0xff, slots * int64_t(sizeof(uint32_t)));
  for_each(
      ctx, n, VX_LAMBDA(int64_t i) {
        const K key = keys[i];
        uint32_t slot = home_slot(hash_key(key), slots), owner;
        while ((owner = atomicCAS(table + slot, empty, uint32_t(i))) != empty &&
               keys[owner] != key) {
          slot = slot + 1 == slots ? 0 : slot + 1;
        }
        if (owner != empty && uint32_t(i) < owner) atomicMin(table + slot, uint32_t(i));
        first[i] = int32_t(slot);
      });
  for_each(ctx, n, VX_LAMBDA(int64_t i) { first[i] = int32_t(table[uint32_t(first[i])]); });
}

}  // namespace vx::cuda

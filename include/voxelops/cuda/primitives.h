// Scan, sort and hashing on CUDA. `cpu/primitives.h` states what each function returns.
// Those without a body are in `sort/cuda_primitives.h`, so that only one unit compiles CUB.
#pragma once

#include <voxelops/core/keys.h>
#include <voxelops/cuda/runtime.h>

namespace vx::cuda {

// In place.
void exclusive_sum(Context& ctx, int32_t* values, int64_t n);

// K is int32_t or int64_t.
template <class K>
void sort_pairs(Context& ctx, const K* keys, const int32_t* values, int64_t n, int bits,
                K* sorted_keys, int32_t* sorted_values);

template <class K>
void first_occurrence(Context& ctx, const K* keys, int64_t n, int32_t* first);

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
  exclusive_sum(ctx, sums, n + 1);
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

}  // namespace vx::cuda

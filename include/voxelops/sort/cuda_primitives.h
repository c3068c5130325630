// The definitions of what `cuda/primitives.h` and `cuda/groups.h` declare. This is one unit.
#pragma once

#include <voxelops/cuda/groups.h>
#include <vx/sort/primitives.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace vx::cuda {

// CUB is called twice: with null storage to size it, then to run.
template <class F>
void with_storage(Context& ctx, const F& call) {
  size_t bytes = 0;
  platform::check(call(nullptr, bytes, platform::stream_of(ctx)));
  void* storage = ctx.scratch<char>(greater<int64_t>(bytes, 1));
  platform::check(call(storage, bytes, platform::stream_of(ctx)));
}

void exclusive_sum(Context& ctx, int32_t* values, int64_t n) {
  with_storage(ctx, [=](void* storage, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceScan::ExclusiveSum(storage, bytes, values, values, int(n), stream);
  });
}

template <class K>
void sort_pairs(Context& ctx, const K* keys, const int32_t* values, int64_t n, int bits,
                K* sorted_keys, int32_t* sorted_values) {
  using U = std::make_unsigned_t<K>;
  if (n == 0) return;
  if (!values) {
    int32_t* positions = ctx.scratch<int32_t>(n);
    sort::Positions::launch(ctx, n, positions);
    values = positions;
  }
  with_storage(ctx, [=](void* storage, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, reinterpret_cast<const U*>(keys),
                                           reinterpret_cast<U*>(sorted_keys), values, sorted_values,
                                           int(n), 0, bits, stream);
  });
}

template <class K>
void first_occurrence(Context& ctx, const K* keys, int64_t n, int32_t* first) {
  const uint32_t slots = uint32_t(2 * n + 1);
  uint32_t* table = ctx.scratch<uint32_t>(slots);
  fill_bytes(ctx, table, 0xff, slots * int64_t(sizeof(uint32_t)));
  sort::ClaimFirst<K>::launch(ctx, n, keys, table, slots, first);
  sort::ReadFirst::launch(ctx, n, table, first);
}

template <class I>
Groups group_by(Context& ctx, const I* index, int64_t items, int64_t count) {
  int32_t* keys = ctx.scratch<int32_t>(4 * items + count + 1);
  int32_t *positions = keys + items, *group_at = positions + items, *order = group_at + items;
  int32_t* starts = order + items;
  sort::GroupKeys<I>::launch(ctx, items, index, int32_t(count), keys, positions);
  sort_pairs(ctx, keys, positions, items, greater(1, bit_width(count)), group_at, order);
  sort::GroupStarts::launch(ctx, count + 1, group_at, int32_t(items), starts);
  return {items, count, order, group_at, starts};
}

template void sort_pairs(Context&, const int32_t*, const int32_t*, int64_t, int, int32_t*,
                         int32_t*);
template void sort_pairs(Context&, const int64_t*, const int32_t*, int64_t, int, int64_t*,
                         int32_t*);
template void first_occurrence(Context&, const int32_t*, int64_t, int32_t*);
template void first_occurrence(Context&, const int64_t*, int64_t, int32_t*);
template Groups group_by(Context&, const int32_t*, int64_t, int64_t);
template Groups group_by(Context&, const int64_t*, int64_t, int64_t);

}  // namespace vx::cuda

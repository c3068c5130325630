// What the maps' kernels are given, and the searches that they call.
#pragma once

#include <voxelops/cuda/divider.h>
#include <voxelops/cuda/key_set.h>
#include <voxelops/maps/job.h>
#include <voxelops/maps/report.h>

namespace vx::cuda::maps {

// The input rows by key. Four keys that differ only in their last two bits get neighbouring slots,
// so a kernel's lookups along the last axis share sectors of memory. Most lookups find nothing,
// and a warp waits for its longest, so three slots in four stay empty.
template <class K>
struct SiteIndex {
  using Word = typename KeySet<K>::Word;
  static constexpr Word kEmpty = Word(-1);
  struct alignas(2 * sizeof(K)) Slot {
    Word key;
    int32_t row;
  };

  // The count is odd, so steps of four reach every slot. One more slot follows, and stays empty.
  uint32_t groups, count;
  Slot* slots;

  static int64_t groups_for(int64_t n) { return lesser<int64_t>(n + 1, (1 << 30) - 2); }
  static int64_t bytes(int64_t n) { return (4 * groups_for(n) + 2) * sizeof(Slot); }

  SiteIndex(Blank& blank, int64_t n)
      : groups(uint32_t(groups_for(n))),
        count(4 * groups + 1),
        slots(blank.take<Slot>(count + int64_t(1))) {}

  __device__ uint32_t home(Word key) const {
    const uint32_t hash = hash_key(key >> 2);
    return 4 * home_slot(hash, groups) + ((uint32_t(key) + hash) & 3);
  }
  __device__ uint32_t next(uint32_t slot) const { return min(slot + 4, slot + 4 - count); }

  __device__ uint32_t claim(Word key) const {
    for (uint32_t slot = home(key);; slot = next(slot)) {
      const Word seen = atomicCAS(&slots[slot].key, Word(kEmpty), key);
      if (seen == kEmpty || seen == key) return slot;
    }
  }

  // Both members in one load.
  __device__ Slot at(uint32_t slot) const {
    if constexpr (sizeof(K) == 4) {
      const uint2 both = __ldg(reinterpret_cast<const uint2*>(slots + slot));
      return {both.x, int32_t(both.y)};
    } else {
      const ulonglong2 both = __ldg(reinterpret_cast<const ulonglong2*>(slots + slot));
      return {both.x, int32_t(both.y)};
    }
  }

  // The key's row or -1, in a later launch than the claims.
  __device__ int32_t row_of(Word key) const {
    for (uint32_t slot = home(key);; slot = next(slot)) {
      const Slot seen = at(slot);
      if (seen.key == key || seen.key == kEmpty) return seen.row;
    }
  }
};

// For other families. Rows that are out of range are left out, and of equal rows the last stays.
template <int D>
SiteIndex<int64_t> index_sites(Context& ctx, const Sites<int64_t, D>& sites, In<int32_t> coords);

constexpr int kMostAxes = 4;

// A centred kernel on packed keys, last axis first. The axes that it lacks have one tap.
template <class K>
struct Stencil {
  using Word = typename KeySet<K>::Word;
  Divider<uint64_t> volume;
  Divider<uint32_t> sizes[kMostAxes];
  Word steps[kMostAxes] = {}, centre = 0;

  template <int D>
  Stencil(const KeyLayout<K, D>& layout, const MapJob& job) : volume(product(job.kernel)) {
    for (int a = 0; a < D; ++a) {
      sizes[a] = job.kernel[D - 1 - a];
      steps[a] = Word(job.dilation[D - 1 - a]) << layout.shift[D - a];
      centre += sizes[a].value / 2 * steps[a];
    }
  }
};

// What each input and candidate of a strided map reached, as [fan, n] arrays.
struct Links {
  uint32_t* slots;  // in the set of outputs, or kNone
  uint16_t* offsets;
};

// The number of keys in `sorted[0, count)` that are below `key`.
template <class K>
__device__ uint32_t count_below(const K* sorted, uint32_t count, K key) {
  uint32_t low = 0;
  while (count > 0) {
    const uint32_t half = count / 2;
    low += sorted[low + half] < key ? count - half : 0;
    count = half;
  }
  return low;
}

// The outputs' keys are sorted in runs of this many, and each merge joins a run for each lane.
constexpr int kRun = 1024, kFanIn = 32;

// The place of `key`, which is `keys[i]`, once its kFanIn runs are merged: no two keys are equal,
// so that is the number below it. A whole warp calls this, with neighbouring keys of one run. Each
// lane finds the part of one run that lies among the warp's keys, and only those are searched.
template <class K>
__device__ int32_t merged_place(const K* keys, int32_t count, int64_t run, int32_t i, K key) {
  const int32_t first = int32_t(i & -(run * kFanIn));
  const uint32_t begin = uint32_t(lesser<int64_t>(first + threadIdx.x % 32 * run, count));
  const uint32_t size = uint32_t(lesser<int64_t>(run, count - begin));
  uint32_t below = count_below(keys + begin, size, __shfl_sync(kAllLanes, key, 0));
  const uint32_t low = begin + below;
  const uint32_t among = count_below(keys + low, size - below, __shfl_sync(kAllLanes, key, 31));
  for (int flip = 16; flip > 0; flip /= 2) below += __shfl_xor_sync(kAllLanes, below, flip);
  for (unsigned left = __ballot_sync(kAllLanes, among > 0); left; left &= left - 1) {
    const int lane = __ffs(left) - 1;
    const K* part = keys + __shfl_sync(kAllLanes, low, lane);
    below += count_below(part, __shfl_sync(kAllLanes, among, lane), key);
  }
  return first + int32_t(below);
}

// Sets every entry to -1, with all threads of the launch.
__device__ inline void clear_table(int32_t* table, int64_t entries) {
  const int64_t thread = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  for (int64_t at = thread; at < entries / 4; at += int64_t(gridDim.x) * blockDim.x) {
    reinterpret_cast<int4*>(table)[at] = make_int4(-1, -1, -1, -1);
  }
  if (thread < entries % 4) table[entries - 1 - thread] = -1;
}

}  // namespace vx::cuda::maps

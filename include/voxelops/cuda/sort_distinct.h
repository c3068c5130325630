// A sort of distinct keys whose number only the device knows, in two or three launches.
#pragma once

#include <voxelops/cuda/runtime.h>

namespace vx::cuda {

// A bitonic network over a power of two of keys in shared memory, between two barriers.
template <int Threads, class K>
__device__ void sort_in_block(K* keys, int size) {
  for (int span = 2; span <= size; span *= 2) {
    for (int gap = span / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (int pair = threadIdx.x; pair < size / 2; pair += Threads) {
        const int low = 2 * pair - (pair & (gap - 1));
        const K a = keys[low], b = keys[low + gap];
        if ((b < a) != ((low & span) == 0)) continue;
        keys[low] = b;
        keys[low + gap] = a;
      }
    }
  }
  __syncthreads();
}

// Blocks sort runs in shared memory. Then each key finds its place among 16 runs by counting the
// keys below it in each, which needs no cooperation because no two are equal.
template <class K>
struct DistinctSort {
  static constexpr int kThreads = 512, kRun = 2048, kFanIn = 16;
  struct Run {
    K keys[kRun];
  };
  const int32_t* last;  // the number of keys, less one
  K *from, *to;

  __device__ void sort_run() const {
    const int64_t begin = int64_t(blockIdx.x) * kRun;
    const int count = int(lesser<int64_t>(kRun, *last + 1 - begin));
    if (count <= 0) return;
    K* keys = shared<Run>().keys;
    const int size = 1 << bit_width(count - 1);
    for (int i = threadIdx.x; i < size; i += kThreads) {
      keys[i] = i < count ? from[begin + i] : K(std::make_unsigned_t<K>(-1) >> 1);
    }
    sort_in_block<kThreads>(keys, size);
    for (int i = threadIdx.x; i < count; i += kThreads) from[begin + i] = keys[i];
  }

  __device__ void merge(int64_t i, int64_t run) const {
    const int64_t count = *last + 1, first = i & ~(run * kFanIn - 1);
    if (i >= count) return;
    const K key = from[i];
    int64_t place = first;
    for (int64_t begin = first; begin < lesser(first + run * kFanIn, count); begin += run) {
      place += lower_bound(from + begin, lesser(run, count - begin), key);
    }
    to[place] = key;
  }
};

// Sorts `keys[0]` to `keys[*last]`, which are at most `most`, and returns where they are now.
template <class K>
const K* sort_distinct(Context& ctx, K* keys, const int32_t* last, int64_t most) {
  using Sort = DistinctSort<K>;
  Sort sort{last, keys, most > Sort::kRun ? ctx.scratch<K>(most) : nullptr};
  launch<Sort::kThreads>(ctx, ceil_div(most, Sort::kRun), VX_LAMBDA() { sort.sort_run(); });
  for (int64_t run = Sort::kRun; run < most; run *= Sort::kFanIn) {
    for_each(ctx, most, VX_LAMBDA(int64_t i) { sort.merge(i, run); });
    std::swap(sort.from, sort.to);
  }
  return sort.from;
}

}  // namespace vx::cuda

// Searches on CUDA. A warp serves one probe: its lanes take a node's children, or a leaf's points.
#pragma once

#include <voxelops/points/cuda_tree.h>
#include <voxelops/points/probes.h>

namespace vx::cuda::points {

constexpr int kSearchThreads = 128;
// No k is too large for the list that the warp holds.
constexpr int64_t kMaxShortlist = kMaxRows;

template <class T>
__device__ __forceinline__ Found<T> from_lane(const Found<T>& found, int lane) {
  return {__shfl_sync(kAllLanes, found.score, lane), __shfl_sync(kAllLanes, found.row, lane)};
}

// One step of a bitonic network: of two lanes that differ by `flip`, the one with `gap` clear keeps
// the lesser.
template <class T>
__device__ __forceinline__ Found<T> exchanged(const Found<T>& own, int flip, int gap) {
  const Found<T> other{__shfl_xor_sync(kAllLanes, own.score, flip),
                       __shfl_xor_sync(kAllLanes, own.row, flip)};
  return (other < own) == !(threadIdx.x & gap) ? other : own;
}

// Sorts each `span` lanes, whose entries rise and then fall, or the reverse.
template <class T>
__device__ __forceinline__ Found<T> merged(Found<T> own, int span = 32) {
  VX_UNROLL
  for (int gap = span / 2; gap > 0; gap /= 2) own = exchanged(own, gap, gap);
  return own;
}

template <class T>
__device__ __forceinline__ Found<T> sorted(Found<T> own) {
  VX_UNROLL
  for (int half = 1; half < 32; half *= 2) own = merged(exchanged(own, 2 * half - 1, half), half);
  return own;
}

// The best k so far, in order. Entry j belongs to lane j % 32, and the last 32 are in registers.
template <class T>
struct WarpList {
  Found<T>* stored;
  int count;  // of stored entries: a multiple of 32, below k
  int k, lane;
  Found<T> held, worst;

  static VX_FN int64_t stored_for(int64_t k) { return (k - 1) / 32 * 32; }

  __device__ WarpList(Found<T>* memory, int64_t query, int64_t k)
      : stored(memory + query * stored_for(k)),
        count(int(stored_for(k))),
        k(int(k)),
        lane(threadIdx.x % 32),
        held(Found<T>::none()),
        worst(held) {
    for (int j = lane; j < count; j += 32) stored[j] = held;
  }

  // Each lane offers one. Where many would enter, sorting them costs less than their insertions.
  __device__ void offer(const Found<T>& mine) {
    constexpr int kMany = 6;
    const int better = __popc(__ballot_sync(kAllLanes, mine < worst));
    if (better == 0) return;
    if (better < kMany) return insert(mine);
    Found<T> entering = sorted(mine < worst ? mine : Found<T>::none());
#pragma unroll 1
    for (int j = 0; j < count; j += 32) {
      const Found<T> entry = stored[j + lane], other = from_lane(entering, 31 - lane);
      stored[j + lane] = merged(lesser(entry, other));
      entering = merged(greater(entry, other));
    }
    held = merged(lesser(held, from_lane(entering, 31 - lane)));
    worst = from_lane(held, (k - 1) % 32);
  }

  // The same, one entry at a time.
  __device__ void insert(const Found<T>& mine) {
    unsigned pending = kAllLanes;
    while ((pending &= __ballot_sync(kAllLanes, mine < worst)) != 0) {
      const Found<T> entering = from_lane(mine, __ffs(pending) - 1);
      pending &= pending - 1;
      Found<T> carried = entering;
      const auto shifted = [&](const Found<T>& entry) {
        const Found<T> rotated = from_lane(entry, (lane + 31) % 32);
        const Found<T> before = lane == 0 ? carried : rotated;
        carried = rotated;
        return lesser(entry, greater(before, entering));
      };
#pragma unroll 1
      for (int j = 0; j < count; j += 32) stored[j + lane] = shifted(stored[j + lane]);
      held = shifted(held);
      worst = from_lane(held, (k - 1) % 32);
    }
  }

  __device__ void store(const Results<T>& results, int64_t query, int32_t base) const {
    // Choosing between the two by address would put the whole list into local memory.
    for (int j = lane; j < count; j += 32) results.store(query * k + j, stored[j], base);
    if (count + lane < k) results.store(query * k + count + lane, held, base);
  }
};

// Visits the cloud's leaves that could improve the list, the most promising child first.
template <class T, class Probe, class List>
__device__ void walk(const Forest<T>& forest, int64_t cloud, const Probe& probe, List& list) {
  // A kept tree may have been sorted for other offsets, which the host could only learn by a sync.
  // The cloud's rows may then be in any slot.
  const int32_t first = forest.clouds.begin(cloud), last = forest.clouds.end(cloud);
  const bool in_place = forest.sorted[cloud] == first && forest.sorted[cloud + 1] == last;
  const int64_t begin = in_place ? first : 0, end = in_place ? last : forest.clouds.rows;
  const int lane = threadIdx.x % 32;
  const Node<T>* nodes = forest.nodes;
  for (int level = 0; level < forest.top; ++level) nodes += forest.size(level);
  unsigned visited = 0;  // a bit for each level: whether this lane's node there is done with
  int64_t parent = 0;
  for (int level = forest.top; level <= forest.top;) {
    const int64_t node = parent * kFan + lane;
    const int shift = kFanBits * (level + 1);
    Found<T> best = Found<T>::none();
    if (begin >> shift <= node && node << shift < end) {
      const Node<T> own = load_whole(nodes + node);
      best = {probe.score(own.extent), own.least};
    }
    const uint32_t turn = (urgency(best, probe.by_row) & ~(kFan - 1u)) | lane;
    for (;;) {
      const bool wanted = !(visited >> level & 1) && best < list.worst;
      const uint32_t next = warp_min(wanted ? turn : UINT32_MAX);
      if (next == UINT32_MAX) {
        visited &= ~(1u << level);
        nodes += forest.size(level++);
        parent /= kFan;
        break;
      }
      visited |= unsigned(next == turn) << level;
      const int64_t child = parent * kFan + next % kFan, at = child * kFan + lane;
      if (level > 0) {
        nodes -= forest.size(--level);
        parent = child;
        break;
      }
      Found<T> found = Found<T>::none();
      if (begin <= at && at < end) {
        const Slot<T> slot = load_whole(forest.slots + at);
        if (first <= slot.row && slot.row < last) found = {probe.score(slot.point), slot.row};
      }
      list.offer(found);
    }
  }
}

template <class F>
struct EachWarp {
  int64_t n;
  F body;

  __device__ void operator()() const {
    // The shuffle shows ptxas that the warp stays together, which it would test at each later one.
    const int warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);
    const int64_t i = int64_t(blockIdx.x) * (kSearchThreads / 32) + warp;
    if (i < n) body(i);
  }
};

// All lanes of a warp run `body(i)`.
template <class F>
void for_each_warp(Context& ctx, int64_t n, const F& body) {
  launch<kSearchThreads, 5>(ctx, ceil_div(n, kSearchThreads / 32), EachWarp<F>{n, body});
}

template <class T>
Found<T>* list_memory(Context& ctx, int64_t queries, int64_t k) {
  return ctx.scratch<Found<T>>(queries * WarpList<T>::stored_for(k));
}

template <bool Short, class T, class Probes>
void search(Context& ctx, const Clouds<T>& clouds, const Probes probes, Results<T> results) {
  const Forest<T> forest = plant(ctx, clouds);
  Found<T>* memory = list_memory<T>(ctx, probes.rows, results.k);
  for_each_warp(
      ctx, probes.rows, VX_LAMBDA(int64_t query) {
        const int64_t cloud = probes.part_of(query);
        WarpList<T> list(memory, query, results.k);
        walk(forest, cloud, probes.at(query), list);
        list.store(results, query, forest.clouds.base(cloud));
      });
}

template <class T>
struct Everything {
  Found<T> worst;
  int64_t probe, *pairs;
  int32_t count;

  __device__ void offer(const Found<T>& mine) {
    const unsigned votes = __ballot_sync(kAllLanes, mine < worst);
    const int place = count + __popc(votes & ((1u << threadIdx.x % 32) - 1));
    if (pairs && mine < worst) pairs[place] = probe << 32 | mine.row;
    count += __popc(votes);
  }
};

template <class T, class Probes>
void list_wanted(Context& ctx, const Forest<T> forest, const Probes probes, int32_t* counts,
                 const int32_t* starts, int64_t* pairs) {
  for_each_warp(
      ctx, probes.rows, VX_LAMBDA(int64_t probe) {
        if (starts && starts[probe] < 0) return;
        Everything<T> list{Found<T>::none(), probe, starts ? pairs + starts[probe] : nullptr, 0};
        walk(forest, probes.part_of(probe), probes.at(probe), list);
        if (threadIdx.x % 32 == 0) counts[probe] = list.count;
      });
}

// [columns, rows], so that a warp's loads are adjacent.
template <class T>
const T* by_column(Context& ctx, const Clouds<T> clouds) {
  T* columns = ctx.scratch<T>(clouds.rows * clouds.columns);
  for_each(
      ctx, clouds.rows * clouds.columns, VX_LAMBDA(int64_t i) {
        columns[i] = clouds.values[i % clouds.rows * clouds.columns + i / clouds.rows];
      });
  return columns;
}

// The warps of a block read the same points at about the same time, through the first cache.
template <bool Short, class T, class Probes>
void compare_all(Context& ctx, const Clouds<T> clouds, const Probes probes, Results<T> results) {
  constexpr int kEach = 4;
  const T* columns = by_column(ctx, clouds);
  Found<T>* memory = list_memory<T>(ctx, probes.rows, results.k);
  for_each_warp(
      ctx, probes.rows, VX_LAMBDA(int64_t query) {
        const int64_t cloud = probes.part_of(query), end = clouds.end(cloud);
        const auto ball = probes.at(query);
        WarpList<T> list(memory, query, results.k);
        for (int64_t first = clouds.begin(cloud); first < end; first += 32 * kEach) {
          T totals[kEach] = {};
          for (int64_t c = 0; c < clouds.columns; ++c) {
            const T from = probes.values[query * clouds.columns + c];
            VX_UNROLL
            for (int j = 0; j < kEach; ++j) {
              const int64_t row = lesser(first + 32 * j + list.lane, end - 1);
              totals[j] = ball.extend(totals[j], columns[c * clouds.rows + row] - from);
            }
          }
          VX_UNROLL
          for (int j = 0; j < kEach; ++j) {
            const int64_t row = first + 32 * j + list.lane;
            list.insert(row < end ? Found<T>{ball.score(totals[j]), int32_t(row)}
                                  : Found<T>::none());
          }
        }
        list.store(results, query, clouds.base(cloud));
      });
}

}  // namespace vx::cuda::points

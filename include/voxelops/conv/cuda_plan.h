// An order of a table's rows in which neighbours lack the same offsets, so that a tile skips them.
#pragma once

#include <voxelops/cuda/sort_distinct.h>

namespace vx::cuda::conv {

// The order decides how much work is skipped, and no bit of any result.
struct Plan {
  // Liveness is kept for bands of rows, and the rows are padded to fill the tallest tile.
  static constexpr int kBand = 64, kTallest = 128;
  int64_t length;
  int words;
  int32_t* order;  // the table's rows, then -1
  uint32_t* live;  // [band][word]: a bit for each offset that any row of the band has

  explicit Plan(In<int32_t> table)
      : length(ceil_div(table.dim(0), kTallest) * kTallest),
        words(int(ceil_div(table.dim(1), 32))) {}

  int64_t bytes() const { return (length + length / kBand * words) * sizeof(int32_t); }
  void place(const void* memory) {
    order = static_cast<int32_t*>(const_cast<void*>(memory));
    live = reinterpret_cast<uint32_t*>(order + length);
  }
};

// A block sorts a span of rows by their masks of offsets, with the span's rarest as the top bits.
// Offsets 32 apart share a bit. A warp reads one row at a time, with a lane for each offset.
struct WritePlan {
  static constexpr int kThreads = 512, kWarps = kThreads / 32, kSpan = 2048;
  struct Shared {
    uint64_t keys[kSpan];
    uint32_t holders[kSpan / 32][32];  // for 32 rows and a bit of the mask, the rows that have it
    int32_t counts[32], ranks[32];
  };
  In<int32_t> table;
  int64_t inputs;
  Plan plan;

  __device__ bool linked(int64_t row, int k) const {
    return row < table.dim(0) && within(table[row * table.dim(1) + k], inputs);
  }

  __device__ void rank_offsets(Shared& own, int64_t first, int count) const {
    const int lane = threadIdx.x % 32;
    if (threadIdx.x < 32) own.counts[lane] = 0;
    __syncthreads();
    for (int at = threadIdx.x / 32; at * 32 < count; at += kWarps) {
      uint32_t holders = 0;
      for (int k = lane; k < table.dim(1); k += 32) {
        VX_UNROLL
        for (int r = 0; r < 32; ++r) holders |= uint32_t(linked(first + at * 32 + r, k)) << r;
      }
      own.holders[at][lane] = holders;
      atomicAdd(own.counts + lane, __popc(holders));
    }
    __syncthreads();
    if (threadIdx.x < 32) {
      int32_t commoner = 0;
      for (int other = 0; other < 32; ++other) {
        commoner += own.counts[other] + (other < lane) > own.counts[lane];
      }
      own.ranks[lane] = commoner;
    }
    __syncthreads();
  }

  __device__ static uint64_t key_of(const Shared& own, int i) {
    uint32_t mask = 0;
    for (int bit = 0; bit < 32; ++bit) {
      mask |= (own.holders[i / 32][bit] >> i % 32 & 1) << own.ranks[bit];
    }
    // The mask's place in the Gray code, where neighbours differ less than they do in binary.
    for (int shift = 1; shift < 32; shift *= 2) mask ^= mask >> shift;
    return uint64_t(mask) << 32 | uint32_t(i);
  }

  __device__ void operator()() const {
    Shared& own = shared<Shared>();
    const int64_t first = int64_t(blockIdx.x) * kSpan;
    const int count = int(lesser<int64_t>(kSpan, table.dim(0) - first));
    const int length = int(lesser<int64_t>(kSpan, plan.length - first));
    rank_offsets(own, first, count);
    const int size = 1 << bit_width(count - 1);
    for (int i = threadIdx.x; i < greater(size, length); i += kThreads) {
      own.keys[i] = i < count ? key_of(own, i) : ~uint64_t(0) << 32 | uint32_t(i);
    }
    sort_in_block<kThreads>(own.keys, size);

    const auto row = [&](int i) { return first + uint32_t(own.keys[i]); };
    for (int i = threadIdx.x; i < length; i += kThreads) {
      plan.order[first + i] = i < count ? int32_t(row(i)) : -1;
    }
    for (int at = threadIdx.x / 32; at < length / Plan::kBand * plan.words; at += kWarps) {
      const int top = at / plan.words * Plan::kBand, k = at % plan.words * 32 + threadIdx.x % 32;
      bool any = false;
      if (k < table.dim(1)) {
        for (int r = 0; r < Plan::kBand; ++r) any |= linked(row(top + r), k);
      }
      const uint32_t live = __ballot_sync(kAllLanes, any);
      if (threadIdx.x % 32 == 0) plan.live[first / Plan::kBand * plan.words + at] = live;
    }
  }
};

inline Plan plan_of(Context& ctx, In<int32_t> table, int64_t inputs) {
  Plan plan(table);
  const Ints key = ints(table.dim(0), table.dim(1), inputs);
  const void* known = ctx.recall(table, key);
  plan.place(known ? known : ctx.remember(table, key, plan.bytes()));
  if (!known) {
    // There are few blocks, and the compiler spills if it makes room for several at once.
    launch<WritePlan::kThreads, 1>(ctx, ceil_div(table.dim(0), WritePlan::kSpan),
                                   WritePlan{table, inputs, plan});
  }
  return plan;
}

}  // namespace vx::cuda::conv

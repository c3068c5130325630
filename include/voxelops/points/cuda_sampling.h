// Farthest point sampling on CUDA: a block for each cloud, and one barrier for each sample.
#pragma once

#include <voxelops/points/cuda_search.h>
#include <voxelops/points/samples.h>

namespace vx::cuda::points {

template <class T>
struct Candidate {
  T gap;
  int64_t turn;  // its low half is the row
  Point<T> point;

  static VX_FN Candidate none() { return {kSpent<T>, INT64_MAX, {}}; }
  VX_FN int32_t row() const { return int32_t(turn); }
  VX_FN void consider(const Candidate& other) {
    if (other.gap > gap || (other.gap == gap && other.turn < turn)) *this = other;
  }
};

// The first lane that has the warp's best candidate. `turn` is read only to break a tie.
template <class T>
__device__ __forceinline__ int best_lane(T gap, const int64_t& turn) {
  const bool widest = -gap == warp_min(-gap);
  unsigned lanes = __ballot_sync(kAllLanes, widest);
  if (lanes & (lanes - 1)) {
    const int64_t first = warp_min(widest ? turn : INT64_MAX);
    lanes = __ballot_sync(kAllLanes, widest && turn == first);
  }
  return __ffs(lanes) - 1;
}

// Each warp's best candidate, as arrays that a warp reads without bank conflicts.
template <int Warps, class T>
struct Ballots {
  Slot<T> slots[Warps];
  int64_t turns[Warps];
  T gaps[Warps];

  __device__ void cast(const Candidate<T>& offer) {
    const int warp = threadIdx.x / 32;
    slots[warp] = {offer.point, offer.row()};
    turns[warp] = offer.turn;
    gaps[warp] = offer.gap;
  }

  // The best of them, with only its row for a turn. A whole warp calls this.
  __device__ Candidate<T> winner() const {
    const unsigned lane = threadIdx.x % 32;
    const int warp = best_lane(lane < Warps ? gaps[lane] : kSpent<T>, turns[lane % Warps]);
    const Slot<T> slot = slots[warp];
    return {gaps[warp], slot.row, slot.point};
  }
};

// Samples one cloud. A thread's `share.offer` is the best of its points. Its whole warp calls
// `share.take(sample)`, which returns whether any offer in the warp may have changed.
template <int Threads, class T, class Share>
__device__ void sample_cloud(const Sampling<T>& job, Share& share) {
  auto& rounds = shared<Ballots<Threads / 32, T>[2]>();
  const int32_t cloud = blockIdx.x, first = job.places.begin(cloud), end = job.places.end(cloud);
  const int32_t start = job.start(cloud);
  bool changed = true, speaks = false;
  for (int32_t place = first; place < end; ++place) {
    auto& ballots = rounds[place & 1];
    if (changed) speaks = best_lane(share.offer.gap, share.offer.turn) == int(threadIdx.x % 32);
    if (speaks) ballots.cast(share.offer);
    __syncthreads();
    Candidate<T> sample = ballots.winner();
    if (place == first && start >= 0) sample = {kInfinity<T>, start, job.clouds.point(start)};
    if (threadIdx.x == 0) job.store(cloud, place, sample.row(), sample.gap);
    changed = sample.gap > kSpent<T> && share.take(sample);
  }
}

// A thread keeps a bucket of consecutive slots in its registers: their extent and their best point.
// Only if a sample is nearer than that point's gap does the warp go through the bucket. Buckets
// that follow one another belong to different warps, which then work at once.
template <int Threads, class T>
struct Bucket {
  const Sampling<T>& job;
  const Slot<T>* slots;
  T* gaps;
  uint32_t size, width;
  Extent<T> extent = Extent<T>::none();
  Candidate<T> offer = Candidate<T>::none();

  __device__ Bucket(const Sampling<T>& job, const Slot<T>* all_slots, T* all_gaps)
      : job(job),
        slots(all_slots + job.clouds.begin(blockIdx.x)),
        gaps(all_gaps + job.clouds.begin(blockIdx.x)),
        size(job.clouds.end(blockIdx.x) - job.clouds.begin(blockIdx.x)),
        width(32 * uint32_t(ceil_div(size, 32 * Threads))) {
    const uint32_t begin = first_slot(threadIdx.x % 32);
    for (uint32_t at = begin; at < lesser(begin + width, size); ++at) {
      const Slot<T> slot = slots[at];
      const bool usable = slot.point.x == slot.point.x;
      gaps[at] = usable ? kInfinity<T> : kSpent<T>;
      if (!usable) continue;
      extent.include({slot.point, slot.point});
      offer.consider({kInfinity<T>, job.turn(slot.row), slot.point});
    }
  }

  __device__ uint32_t first_slot(int lane) const {
    return (lane * (Threads / 32) + threadIdx.x / 32) * width;
  }

  __device__ bool take(const Candidate<T>& sample) {
    const int lane = threadIdx.x % 32;
    const bool reached = squared_length(extent.gap(sample.point)) < offer.gap ||
                         (offer.gap > kSpent<T> && offer.row() == sample.row());
    const unsigned owners = __ballot_sync(kAllLanes, reached);
    for (unsigned pending = owners; pending; pending &= pending - 1) {
      const int owner = __ffs(pending) - 1;
      const uint32_t begin = first_slot(owner);
      Candidate<T> best = Candidate<T>::none();
#pragma unroll 2
      for (uint32_t at = begin + lane; at < lesser(begin + width, size); at += 32) {
        const Slot<T> slot = load_whole(slots + at);
        const T gap = narrowed(gaps[at], squared_length(slot.point - sample.point));
        gaps[at] = slot.row == sample.row() ? kSpent<T> : gap;
        best.consider({gaps[at], job.turn(slot.row), slot.point});
      }
      const int from = best_lane(best.gap, best.turn);
      const auto fetch = [=](auto value) { return __shfl_sync(kAllLanes, value, from); };
      best = {fetch(best.gap),
              fetch(best.turn),
              {fetch(best.point.x), fetch(best.point.y), fetch(best.point.z)}};
      if (lane == owner) offer = best;
    }
    return owners != 0;
  }
};

template <int Threads, class T>
void launch_buckets(Context& ctx, const Sampling<T> job, const Slot<T>* slots, T* gaps) {
  // Left to itself, ptxas spills to fit a second block.
  launch<Threads, 1>(
      ctx, job.clouds.count, VX_LAMBDA() {
        Bucket<Threads, T> bucket(job, slots, gaps);
        sample_cloud<Threads>(job, bucket);
      });
}

template <class T>
void sample_nearby(Context& ctx, const Sampling<T>& job) {
  Slot<T>* slots = ctx.scratch<Slot<T>>(job.clouds.rows);
  sort_clouds(ctx, job.clouds, slots);
  T* gaps = ctx.scratch<T>(job.clouds.rows);
  if (job.clouds.rows <= job.clouds.count * 64 * 32)
    return launch_buckets<64>(ctx, job, slots, gaps);
  launch_buckets<512>(ctx, job, slots, gaps);
}

// Every `Threads`-th point of a cloud, all of which each sample visits.
template <int Threads, class T>
struct Stripe {
  const Sampling<T>& job;
  const T* columns;
  T* gaps;
  int64_t begin, end;
  Candidate<T> offer = Candidate<T>::none();

  __device__ Stripe(const Sampling<T>& job, const T* columns, T* gaps)
      : job(job),
        columns(columns),
        gaps(gaps),
        begin(job.clouds.begin(blockIdx.x)),
        end(job.clouds.end(blockIdx.x)) {
    for (int64_t row = begin + threadIdx.x; row < end; row += Threads) {
      set(int32_t(row), job.is_usable(int32_t(row)) ? kInfinity<T> : kSpent<T>);
    }
  }

  __device__ void set(int32_t row, T gap) { offer.consider({gaps[row] = gap, job.turn(row), {}}); }

  __device__ bool take(const Candidate<T>& sample) {
    const T* from = job.clouds.values + sample.row() * job.clouds.columns;
    offer = Candidate<T>::none();
    for (int64_t row = begin + threadIdx.x; row < end; row += Threads) {
      T distance = job.matrix ? from[row - begin] : T(0);
      for (int64_t c = 0; !job.matrix && c < job.clouds.columns; ++c) {
        const T difference = columns[c * job.clouds.rows + row] - from[c];
        distance += difference * difference;
      }
      set(int32_t(row), row == sample.row() ? kSpent<T> : narrowed(gaps[row], distance));
    }
    return true;
  }
};

template <class T>
void sample_everywhere(Context& ctx, const Sampling<T> job) {
  constexpr int kThreads = 512;
  const T* columns = job.matrix ? nullptr : by_column(ctx, job.clouds);
  T* gaps = ctx.scratch<T>(job.clouds.rows);
  launch<kThreads>(
      ctx, job.clouds.count, VX_LAMBDA() {
        Stripe<kThreads, T> stripe(job, columns, gaps);
        sample_cloud<kThreads>(job, stripe);
      });
}

}  // namespace vx::cuda::points

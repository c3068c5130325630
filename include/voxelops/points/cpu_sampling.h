// Farthest point sampling on the CPU, a thread for each cloud.
#pragma once

#include <voxelops/points/cpu_search.h>
#include <voxelops/points/samples.h>

#include <utility>

namespace vx::cpu::points {

// Each child of a node knows its widest gap, and a sample changes only those that are nearer to it
// than that. Gaps are held as their bits, which have the same order and reduce as vectors.
template <class T>
class TreeSampler {
 public:
  using Bits = BitsOf<T>;
  static constexpr int kBucket = kMaxLeaf;

  TreeSampler(const Sampling<T>& job, const Tree<T>& tree, Bits* gaps)
      : job_(job), tree_(tree), gaps_(gaps), widest_(tree.node_count) {}

  void run(const Context& ctx, int64_t cloud) {
    const Bits endless = bit_cast<Bits>(kInfinity<T>);
    std::fill_n(gaps_, tree_.size + kBucket, endless);
    for (size_t at = 0; at < widest_.size(); ++at) {
      for (int j = 0; j < kFan; ++j) {
        // Above any distance, so that the first sample reaches every leaf.
        widest_[at].gaps[j] = tree_.nodes[at].end[j] ? endless + 1 : kTaken;
      }
    }
    Choice next{tree_.size ? endless : kTaken, 0};
    const int32_t start = job_.start(cloud);
    for (int32_t slot = 0; slot < tree_.size; ++slot) {
      if (start < 0 ? precedes(slot, next.slot) : tree_.rows[slot] == start) next.slot = slot;
    }
    for (int64_t place = job_.places.begin(cloud); place < job_.places.end(cloud); ++place) {
      const bool spent = next.gap == kTaken;
      job_.store(cloud, place, tree_.rows[next.slot], spent ? kSpent<T> : bit_cast<T>(next.gap));
      if (!spent) next = take(next.slot);
      if (place % 1024 == 0) ctx.poll();
    }
  }

 private:
  static constexpr Bits kTaken = -1;

  struct Choice {
    Bits gap;
    int32_t slot;
  };

  struct alignas(32) Widest {
    Bits gaps[kFan];
    int32_t slots[kFan];
  };

  bool precedes(int32_t a, int32_t b) const {
    return job_.turn(tree_.rows[a]) < job_.turn(tree_.rows[b]);
  }

  // The widest of N gaps, whose slots are `slot_of(j)`.
  template <int N, class SlotOf>
  VX_FN Choice choose(const Bits* gaps, const SlotOf& slot_of) const {
    Bits most = kTaken;
    VX_LANES
    for (int j = 0; j < N; ++j) most = greater(most, gaps[j]);
    // The number of such gaps above the sum of their places.
    int32_t tally = 0;
    VX_LANES
    for (int j = 0; j < N; ++j) tally += gaps[j] == most ? j + (1 << 16) : 0;
    if (tally < 2 << 16) return {most, slot_of(tally & 0xffff)};
    int32_t slot = -1;
    for (int j = 0; j < N && most != kTaken; ++j) {
      if (gaps[j] == most && (slot < 0 || precedes(slot_of(j), slot))) slot = slot_of(j);
    }
    return {most, greater(slot, 0)};
  }

  VX_FN Choice narrow_leaf(int32_t begin, int size, const Point<T> sample) {
    const T* __restrict x = tree_.x + begin, * __restrict y = tree_.y + begin;
    const T* __restrict z = tree_.z + begin;
    Bits* __restrict gaps = gaps_ + begin;
    alignas(32) Bits own[kBucket];
#pragma omp simd
    for (int j = 0; j < kBucket; ++j) {
      // Past the leaf's end this only does early what the next leaf's visit would.
      const Bits distance = bit_cast<Bits>(squared_length(Point<T>{x[j], y[j], z[j]} - sample));
      const Bits gap = lesser(gaps[j], distance);
      gaps[j] = gap;
      own[j] = j < size ? gap : kTaken;
    }
    return choose<kBucket>(own, [=](int j) { return begin + j; });
  }

  // Makes a sample of the slot, and returns the next.
  VX_FN Choice take(int32_t slot) {
    const Point<T> sample{tree_.x[slot], tree_.y[slot], tree_.z[slot]};
    gaps_[slot] = kTaken;
    const auto reached = [&](int32_t at) {
      const Node<T>& node = tree_.nodes[at];
      const Bits* gaps = widest_[at].gaps;
      static constexpr uint32_t kBits[kFan] = {1, 2, 4, 8, 16, 32, 64, 128};
      uint32_t bits = 0;
      VX_LANES
      for (int j = 0; j < kFan; ++j) {
        const bool near = bit_cast<Bits>(squared_length(node.extent(j).gap(sample))) < gaps[j];
        bits |= -uint32_t(near | ((node.begin[j] <= slot) & (slot < node.end[j]))) & kBits[j];
      }
      return bits;
    };
    struct Frame {
      int32_t at;
      uint32_t pending;
    } frames[kMaxDepth], frame{0, reached(0)};
    for (int depth = 0;;) {
      Choice choice;
      if (frame.pending) {
        const Node<T>& node = tree_.nodes[frame.at];
        const int j = __builtin_ctz(frame.pending);
        if (node.child[j]) {
          frames[depth++] = frame;
          frame = {node.child[j], reached(node.child[j])};
          continue;
        }
        choice = narrow_leaf(node.begin[j], node.end[j] - node.begin[j], sample);
      } else {
        const Widest& widest = widest_[frame.at];
        choice = choose<kFan>(widest.gaps, [&](int j) { return widest.slots[j]; });
        if (depth == 0) return choice;
        frame = frames[--depth];
      }
      const int j = __builtin_ctz(frame.pending);
      widest_[frame.at].gaps[j] = choice.gap, widest_[frame.at].slots[j] = choice.slot;
      frame.pending &= frame.pending - 1;
    }
  }

  const Sampling<T>& job_;
  const Tree<T> tree_;
  Bits* gaps_;
  std::vector<Widest> widest_;
};

template <class T>
void sample_nearby(Context& ctx, const Sampling<T>& job) {
  using Sampler = TreeSampler<T>;
  const Forest<T> forest = plant(ctx, job.clouds, Sampler::kBucket);
  auto* gaps = ctx.scratch<typename Sampler::Bits>(job.clouds.rows + job.clouds.count * kMaxLeaf);
  parallel_tasks(ctx, job.clouds.count, [&](int64_t cloud, int) {
    Sampler sampler(job, forest[cloud], gaps + job.clouds.begin(cloud) + cloud * kMaxLeaf);
    simd([&](auto) { sampler.run(ctx, cloud); });
  });
}

// For a matrix, or more than three dimensions: every sample visits every point.
template <class T>
void sample_everywhere(Context& ctx, const Sampling<T>& job) {
  const Clouds<T>& clouds = job.clouds;
  const auto blocks = job.matrix ? std::nullopt : std::optional(Blocks<T>(ctx, clouds));
  T* all_gaps = ctx.scratch<T>(clouds.rows);
  parallel_tasks(ctx, clouds.count, [&](int64_t cloud, int) {
    const int32_t begin = clouds.begin(cloud), size = clouds.end(cloud) - begin;
    T* gaps = all_gaps + begin;
    for (int32_t i = 0; i < size; ++i)
      gaps[i] = job.is_usable(begin + i) ? kInfinity<T> : kSpent<T>;
    simd([&](auto) {
      const auto widest = [&] {
        T most = kSpent<T>;
#pragma omp simd reduction(max : most)
        for (int32_t i = 0; i < size; ++i) most = most > gaps[i] ? most : gaps[i];
        int32_t row = -1;
        for (int32_t first = 0; first < size && most > kSpent<T>; first += 64) {
          const int32_t stop = lesser(first + 64, size);
          int hits = 0;
          for (int32_t i = first; i < stop; ++i) hits += gaps[i] == most;
          for (int32_t i = first; hits && i < stop; ++i) {
            if (gaps[i] == most && (row < 0 || job.turn(begin + i) < job.turn(row)))
              row = begin + i;
          }
        }
        return row;
      };
      int32_t row = job.start(cloud);
      for (int64_t place = job.places.begin(cloud); place < job.places.end(cloud); ++place) {
        if (row < 0) row = widest();
        job.store(cloud, place, row, row < 0 ? kSpent<T> : gaps[row - begin]);
        if (row < 0) continue;
        gaps[row - begin] = kSpent<T>;
        const T* from = clouds.values + std::exchange(row, -1) * clouds.columns;
        for (int32_t i = 0; job.matrix && i < size; ++i) gaps[i] = narrowed(gaps[i], from[i]);
        for (int32_t first = 0; blocks && first < size; first += kLeaf) {
          T distances[kLeaf];
          blocks->measure(blocks->block(cloud, first), from, Ball<T, true>(), distances);
          for (int j = 0; j < lesser(kLeaf, size - first); ++j) {
            gaps[first + j] = narrowed(gaps[first + j], distances[j]);
          }
        }
        if (place % 16 == 0) ctx.poll();
      }
    });
  });
}

}  // namespace vx::cpu::points

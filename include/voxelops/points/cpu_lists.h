// The k best of the points that a search offers. Nothing that is not below `worst` can get in, nor
// any of a leaf's points that is not below the `limit` for that leaf.
#pragma once

#include <voxelops/points/cpu_tree.h>
#include <voxelops/points/probes.h>

namespace vx::cpu::points {

constexpr int kLeaf = 32;

// For any k: offers pile up, and are cut back to the best k when there are twice as many.
template <class T>
class Pile {
 public:
  Found<T> worst;

  explicit Pile(int64_t k) : k_(k) {}

  void clear() { worst = Found<T>::none(), found_.clear(); }

  Found<T> limit(const T*, int) const { return worst; }

  // The points whose bits are set.
  __attribute__((noinline)) void offer(uint32_t bits, const T* scores, const int32_t* rows) {
    for (; bits; bits &= bits - 1) {
      found_.push_back({scores[__builtin_ctz(bits)], rows[__builtin_ctz(bits)]});
    }
    if (int64_t(found_.size()) >= (worst.score < kInfinity<T> ? 2 * k_ : k_)) trim();
  }

  __attribute__((noinline)) void store(const Results<T>& results, int64_t query, int32_t base) {
    if (int64_t(found_.size()) > k_) trim();
    std::sort(found_.begin(), found_.end());
    for (int64_t j = 0; j < k_; ++j) {
      results.store(query * k_ + j, j < int64_t(found_.size()) ? found_[j] : Found<T>::none(),
                    base);
    }
  }

 private:
  void trim() {
    std::nth_element(found_.begin(), found_.begin() + (k_ - 1), found_.end());
    found_.resize(k_);
    worst = found_.back();
  }

  int64_t k_;
  std::vector<Found<T>> found_;
};

// The bits of a leaf's score j, or of infinity from `count` on. No score is negative, so their bits
// have the same order.
VX_FN int32_t score_bits(const float* scores, int j, int count) {
  const int32_t endless = bit_cast<int32_t>(kInfinity<float>);
  return greater(bit_cast<int32_t>(scores[j]), -int32_t(j >= count) & endless);
}

// For k = 1 in float32: it takes a leaf's best point without a branch.
struct Nearest {
  Found<float> worst;

  void clear() { worst = Found<float>::none(); }

  VX_FN void take_best(const float* scores, const int32_t* rows, int count) {
    const int32_t before = bit_cast<int32_t>(worst.score);
    int32_t ranks[kLeaf], least = INT32_MAX;
    uint32_t row = UINT32_MAX;
    VX_LANES
    for (int j = 0; j < kLeaf; ++j) {
      ranks[j] = score_bits(scores, j, count);
      least = lesser(least, ranks[j]);
    }
    VX_LANES
    for (int j = 0; j < kLeaf; ++j) row = lesser(row, rows[j] | -uint32_t(ranks[j] != least));
    const uint64_t best = lesser(uint64_t(least) << 32 | row, uint64_t(before) << 32 | worst.row);
    worst = {bit_cast<float>(uint32_t(best >> 32)), int32_t(best)};
  }

  void store(const Results<float>& results, int64_t query, int32_t base) const {
    results.store(query, worst, base);
  }
};

constexpr int kMaxShortlist = 128;
typedef double TwoDoubles __attribute__((vector_size(16)));
typedef double FourDoubles __attribute__((vector_size(32)));

// For a small k in float32: a sorted list in vector registers, entered without a branch.
//
// A score's bits above a row's are the bits of a double with the same order. Entering x turns each
// entry into min(entry, max(the entry before, x)). The list runs down the lanes of its vectors, so
// that "the entry before" is the vector before.
template <int Lanes>
class Shortlist {
 public:
  Found<float> worst;

  // Up to eight vectors stay in registers, in code for each power of two.
  explicit Shortlist(int64_t k) : k_(int(k)), count_(int(ceil_div(k, Lanes))) {
    if (count_ < 8) count_ = 1 << bit_width(count_ - 1);
    last_ = (k_ - 1) % count_ * Lanes + (k_ - 1) / count_;
  }

  void clear() {
    worst = Found<float>::none();
    for (int v = 0; v < count_; ++v) list_[v] = Vector{} + pack(worst);
  }

  // An entry moves in ten cycles, so a short list first rules out most of its first leaf.
  Found<float> limit(const float* scores, int count) const {
    if (k_ > 8 || worst.score < kInfinity<float>) return worst;
    const float most = k_ <= 4 ? reached_by<4>(scores, count) : reached_by<8>(scores, count);
    return most < worst.score ? Found<float>{most, INT32_MAX} : worst;
  }

  void offer(uint32_t bits, const float* scores, const int32_t* rows) {
    with_constant<1, 2, 4, 8>(count_, [&](auto count) {
      Vector held[8];
      constexpr bool kHeld = !std::is_integral_v<decltype(count)>;
      Vector* list = kHeld ? held : list_;
      for (int v = 0; kHeld && v < count; ++v) held[v] = list_[v];
      for (; bits; bits &= bits - 1) {
        const int j = __builtin_ctz(bits);
        const Vector x = pack({scores[j], rows[j]}) - Vector{}, last = list[count - 1];
        Vector before;
        if constexpr (Lanes == 2) {
          before = Vector{x[0], last[0]};
        } else {
          before = Vector{x[0], last[0], last[1], last[2]};
        }
        for (int v = 0; v < count; ++v) {
          const Vector entry = list[v], pushed = before > x ? before : x;
          list[v] = entry < pushed ? entry : pushed;
          before = entry;
        }
      }
      for (int v = 0; kHeld && v < count; ++v) list_[v] = held[v];
    });
    worst = entry(last_);
  }

  void store(const Results<float>& results, int64_t query, int32_t base) const {
    Found<float> found[kMaxShortlist];
    for (int v = 0; v < count_; ++v) {
      for (int lane = 0; lane < Lanes; ++lane) found[lane * count_ + v] = entry(v * Lanes + lane);
    }
    const Results<float> local = results;
    for (int j = 0; j < k_; ++j) local.store(query * k_ + j, found[j], base);
  }

 private:
  using Vector = std::conditional_t<Lanes == 2, TwoDoubles, FourDoubles>;
  // Keeps the doubles clear of the subnormal ones, which a processor may be set to flush.
  static constexpr uint64_t kBias = uint64_t(1) << 52;

  static double pack(const Found<float>& found) {
    return bit_cast<double>((uint64_t(bit_cast<uint32_t>(found.score)) << 32) + kBias +
                            uint32_t(found.row));
  }

  // A score that at least N of the first `count` do not exceed: the worst of the best of N groups.
  template <int N>
  static VX_FN float reached_by(const float* scores, int count) {
    int32_t best[kLeaf], most = 0;
    VX_LANES
    for (int j = 0; j < kLeaf; ++j) best[j] = score_bits(scores, j, count);
#pragma GCC unroll 8
    for (int half = kLeaf / 2; half >= N; half /= 2) {
      VX_LANES
      for (int j = 0; j < half; ++j) best[j] = lesser(best[j], best[j + half]);
    }
    VX_LANES
    for (int j = 0; j < N; ++j) most = greater(most, best[j]);
    return bit_cast<float>(most);
  }

  Found<float> entry(int place) const {
    uint64_t word;
    memcpy(&word, reinterpret_cast<const char*>(list_) + 8 * place, 8);
    return {bit_cast<float>(uint32_t((word - kBias) >> 32)), int32_t(word)};
  }

  alignas(32) Vector list_[kMaxShortlist / Lanes];
  int k_, count_;
  int last_;  // the place of entry k - 1
};

}  // namespace vx::cpu::points

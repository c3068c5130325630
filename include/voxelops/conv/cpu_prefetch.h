// Memory that a later stage will touch, fetched a few lines at a time beside the products.
#pragma once

#include <voxelops/cpu/runtime.h>

#include <utility>

namespace vx::cpu::conv {

// The micro-kernels leave the path to memory idle, and packing, staging and the epilogue would do
// nothing but wait for it. Lines go to the second cache, in the order of `add`.
class Prefetcher {
 public:
  void clear() { runs_.clear(), next_ = 0, lines_ = 0; }
  bool is_done() const { return next_ == runs_.size(); }

  // So many pieces of `bytes`, whose starts are `stride` bytes apart.
  void add(const void* data, int64_t bytes, int64_t pieces = 1, int64_t stride = 0) {
    if (stride == bytes) bytes *= std::exchange(pieces, 1);
    const uintptr_t first = uintptr_t(data) / kLine * kLine, end = uintptr_t(data) + bytes;
    runs_.push_back({first, end, bytes, pieces, stride});
    lines_ += pieces * ceil_div(end - first, kLine);
  }

  // Sets a pace that finishes within so many calls of `advance`, if the processor can keep it.
  void spread(int64_t calls) { burst_ = std::clamp<int64_t>(lines_ / (calls + 1) + 1, 4, 32); }

  VX_FN void advance() {
    for (int64_t left = burst_; left > 0 && !is_done();) {
      Run& run = runs_[next_];
      uintptr_t at = run.at;
      for (; left > 0 && at < run.end; --left, at += kLine) {
        __builtin_prefetch(reinterpret_cast<const void*>(at), 0, 2);
      }
      run.at = at;
      if (at < run.end) continue;
      run.end += run.stride;
      run.at = (run.end - run.bytes) / kLine * kLine;
      next_ += --run.pieces == 0;
    }
  }

  // Calls `run(count, first)` to cover the blocks, one at a time while there are lines to fetch.
  template <class F>
  VX_FN void beside(int blocks, const F& run) {
    for (int first = 0, count; first < blocks; first += count) {
      count = is_done() ? blocks - first : 1;
      advance();
      run(count, first);
    }
  }

 private:
  static constexpr uintptr_t kLine = 64;
  struct Run {
    uintptr_t at, end;  // within the current piece
    int64_t bytes, pieces, stride;
  };
  std::vector<Run> runs_;
  size_t next_ = 0;
  int64_t lines_ = 0, burst_ = 0;
};

}  // namespace vx::cpu::conv

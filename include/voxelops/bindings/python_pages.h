// Keeps the pages of large tensors for the next ones. glibc hands them back to Linux, which then
// clears each again. The GIL guards all of it.
#pragma once

#include <sys/mman.h>
#include <unistd.h>
#include <voxelops/core/base.h>

#include <map>

namespace vx::python {

// Free runs are split and merged at page boundaries, so tensors of any size can use them.
class Pages {
 public:
  size_t limit = 0;

  // Null if the system has no more.
  char* take(size_t bytes) {
    bytes = rounded(bytes);
    auto best = free_.end();
    for (auto run = free_.begin(); run != free_.end(); ++run) {
      if (run->second >= bytes && (best == free_.end() || run->second < best->second)) best = run;
    }
    peak_ = greater(peak_, used_ + bytes);
    char* start;
    if (best == free_.end()) {
      keep_at_most(peak_ + kSlack - used_ - bytes);
      void* fresh = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
      if (fresh == MAP_FAILED) return release(), nullptr;
      start = static_cast<char*>(fresh);
    } else {
      start = best->first;
      if (best->second > bytes) free_.emplace(start + bytes, best->second - bytes);
      free_.erase(best);
      kept_ -= bytes;
    }
    used_ += bytes;
    return start;
  }

  void give_back(char* start, size_t bytes) {
    bytes = rounded(bytes);
    used_ -= bytes, kept_ += bytes;
    const auto run = free_.emplace(start, bytes).first;
    merge_with_next(run);
    if (run != free_.begin()) merge_with_next(std::prev(run));
    keep_at_most(limit);
  }

  // Returns the bytes that were kept.
  size_t release() {
    const size_t before = kept_;
    keep_at_most(0);
    peak_ = used_;
    return before;
  }

 private:
  using Runs = std::map<char*, size_t>;

  // How far runs that are too short may raise the process's peak.
  static constexpr size_t kSlack = 16 << 20;

  size_t rounded(size_t bytes) const { return (bytes + page_ - 1) / page_ * page_; }

  void merge_with_next(Runs::iterator run) {
    const auto next = std::next(run);
    if (next == free_.end() || run->first + run->second != next->first) return;
    run->second += next->second;
    free_.erase(next);
  }

  // The shortest runs go first, since they serve the fewest tensors.
  void keep_at_most(size_t bytes) {
    while (kept_ > bytes) {
      const auto run = std::min_element(free_.begin(), free_.end(),
                                        [](auto& a, auto& b) { return a.second < b.second; });
      const size_t cut = lesser(run->second, rounded(kept_ - bytes));
      kept_ -= cut, run->second -= cut;
      munmap(run->first + run->second, cut);
      if (run->second == 0) free_.erase(run);
    }
  }

  const size_t page_ = size_t(sysconf(_SC_PAGESIZE));
  Runs free_;
  size_t used_ = 0, kept_ = 0, peak_ = 0;
};

// Never destroyed, since tensors may outlive the module.
inline Pages& pages = *new Pages;

// The memory of one tensor, which torch holds through the buffer protocol.
struct Lease {
  char* data;
  size_t bytes;

  ~Lease() { pages.give_back(data, bytes); }
};

}  // namespace vx::python

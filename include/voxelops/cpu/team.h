// A `Pool` made of any way to run one function on several threads.
#pragma once

#include <voxelops/core/context.h>
#include <voxelops/cpu/pool.h>

#include <atomic>
#include <exception>

namespace vx::cpu {

// One parallel region. Each worker takes the next task until none is left.
class Region {
 public:
  Region(const Context& ctx, int workers, int64_t tasks, const void* body, Task run)
      : workers(workers), ctx_(ctx), tasks_(tasks), body_(body), run_(run) {}

  void work(int worker) noexcept {
    if (worker >= workers) return;
    for (int64_t task; (task = next_++) < tasks_;) {
      try {
        if (task >= workers) ctx_.poll();
        run_(body_, task, worker);
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
        next_ = tasks_;
      }
    }
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

  const int workers;

 private:
  const Context& ctx_;
  const int64_t tasks_;
  const void* const body_;
  const Task run_;
  std::atomic<int64_t> next_{0};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

// Calls `work` on this thread and on any others, each with its own number, and waits for them.
using RunRegion = void (*)(Region& region);

class Team final : public Pool {
 public:
  Team(const Context& ctx, RunRegion run_region) : ctx_(ctx), run_region_(run_region) {}

  void run_tasks(int workers, int64_t tasks, const void* body, Task run) override {
    Region region(ctx_, workers, tasks, body, run);
    run_region_(region);
    region.rethrow();
  }

 private:
  const Context& ctx_;
  const RunRegion run_region_;
};

}  // namespace vx::cpu

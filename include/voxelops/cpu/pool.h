// The threads of an op. They are its binding's: on the CPU, a context's `stream` points to a
// `Pool`, or is null for the calling thread alone.
#pragma once

#include <cstdint>

namespace vx::cpu {

using Task = void (*)(const void* body, int64_t task, int worker);

class Pool {
 public:
  // As `parallel_tasks` does, with worker < workers.
  virtual void run_tasks(int workers, int64_t tasks, const void* body, Task run) = 0;

 protected:
  ~Pool() = default;
};

}  // namespace vx::cpu

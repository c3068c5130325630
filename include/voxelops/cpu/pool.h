// Threads that the caller lends. An op uses them in place of OpenMP's if its context's `stream`
// points to a `Pool`, so that two pools never spin on the same cores.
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

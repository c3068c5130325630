// The library's own threads. Prints the name of each check that holds.
#include <voxelops/cpu/runtime.h>
#include <voxelops/cpu/threads.h>

#include <cstdio>
#include <set>

#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

using namespace vx;

struct Caller final : Context {
  explicit Caller(int count) { threads = count, stream = static_cast<cpu::Pool*>(&team); }
  void* allocate(int64_t) override { return nullptr; }
  void* allocate_output(int, DType, const Ints&) override { return nullptr; }

  cpu::Team team{*this, cpu::Threads::run};
};

// No task ends before all have begun, so this returns only if each has a thread.
bool all_take_part(int threads) {
  std::atomic<int> begun{0};
  std::vector<int> workers(threads);
  cpu::parallel_tasks(Caller(threads), threads, [&](int64_t task, int worker) {
    workers[task] = worker;
    for (++begun; begun < threads;) std::this_thread::yield();
  });
  const std::set<int> distinct(workers.begin(), workers.end());
  return int(distinct.size()) == threads && *distinct.rbegin() == threads - 1;
}

// The sums are plain integers, which only a worker's own thread may touch.
bool each_task_runs_once(int threads) {
  for (int64_t tasks = 0; tasks < 200; ++tasks) {
    std::vector<int64_t> runs(tasks), sums(threads);
    cpu::parallel_tasks(Caller(threads), tasks,
                        [&](int64_t task, int worker) { ++runs[task], sums.at(worker) += task; });
    int64_t total = 0;
    for (const int64_t sum : sums) total += sum;
    if (runs != std::vector<int64_t>(tasks, 1) || total != tasks * (tasks - 1) / 2) return false;
  }
  return true;
}

bool callers_share_them() {
  std::atomic<int> right{0};
  std::vector<std::thread> callers;
  for (int threads = 2; threads < 6; ++threads) {
    callers.emplace_back(
        [&, threads] { right += each_task_runs_once(threads) && all_take_part(3); });
  }
  for (std::thread& caller : callers) caller.join();
  return right == 4;
}

bool errors_reach_the_caller() {
  std::atomic<int> begun{0};
  try {
    cpu::parallel_tasks(Caller(2), 2, [&](int64_t, int worker) {
      for (++begun; begun < 2;) std::this_thread::yield();
      require(worker == 0, "from another thread");
    });
  } catch (const Error& error) {
    return error.what() == std::string("from another thread") && all_take_part(2);
  }
  return false;
}

#ifndef _WIN32
// While another thread keeps them busy.
bool a_child_gets_its_own() {
  std::atomic<bool> done{false};
  std::thread busy([&] {
    while (!done) all_take_part(2);
  });
  int status = 0;
  for (int round = 0; round < 10 && status == 0; ++round) {
    if (const pid_t child = fork()) {
      waitpid(child, &status, 0);
    } else {
      alarm(30);
      _exit(!all_take_part(3));
    }
  }
  done = true;
  busy.join();
  return status == 0;
}
#endif

int main(int count, char**) {
  if (all_take_part(4)) puts("parallel");
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  if (all_take_part(4)) puts("woken");
  if (callers_share_them()) puts("shared");
  if (errors_reach_the_caller()) puts("errors");
#ifndef _WIN32
  if (count > 1 && a_child_gets_its_own()) puts("forked");
#endif
}

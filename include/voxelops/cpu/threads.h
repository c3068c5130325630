// The library's own threads, for a caller who has none to lend. They start when first needed, serve
// all callers, and last as long as the process.
#pragma once

#include <voxelops/cpu/team.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#ifdef _WIN32
#include <voxelops/cpu/windows.h>
#else
#include <pthread.h>
#endif

namespace vx::cpu {

class Threads {
 public:
  // A `RunRegion`.
  static void run(Region& region) { shared_->share(region); }

 private:
  // A region, and how many threads besides its caller are in it.
  struct Job {
    Region& region;
    std::atomic<int> helpers{0};
  };
  // An invitation to be one of a job's workers.
  struct Seat {
    Job* job;
    int worker;
  };

  // The caller never waits for a thread to wake: it takes back the seats that are still free.
  void share(Region& region) {
    Job job{region};
    invite(job);
    region.work(0);
    std::unique_lock lock(mutex_);
    const auto is_ours = [&](const Seat& seat) { return seat.job == &job; };
    seats_.erase(std::remove_if(seats_.begin(), seats_.end(), is_ours), seats_.end());
    free_seats_ = seats_.size();
    wait(lock, finished_, [&] { return job.helpers == 0; });
  }

  void invite(Job& job) {
    const std::lock_guard lock(mutex_);
    try {
      for (int worker = 1; worker < job.region.workers; ++worker) {
        if (idle_ <= seats_.size()) {
          std::thread(&Threads::serve, this).detach();
          ++idle_;
        }
        seats_.push_back({&job, worker});
        invited_.notify_one();
      }
    } catch (const std::exception&) {
      // The system has no more threads to give, and fewer compute the same.
    }
    free_seats_ = seats_.size();
  }

  [[noreturn]] void serve() {
    for (std::unique_lock lock(mutex_);;) {
      wait(lock, invited_, [&] { return free_seats_ > 0; });
      const Seat seat = seats_.front();
      seats_.pop_front();
      --free_seats_, --idle_, ++seat.job->helpers;
      lock.unlock();
      seat.job->region.work(seat.worker);
      lock.lock();
      ++idle_;
      if (--seat.job->helpers == 0) finished_.notify_all();
    }
  }

  // An op's regions follow each other sooner than a thread sleeps and wakes, so it stays up a
  // while.
  template <class Ready>
  static void wait(std::unique_lock<std::mutex>& lock, std::condition_variable& signal,
                   const Ready& ready) {
    using Clock = std::chrono::steady_clock;
    const auto bedtime = Clock::now() + std::chrono::microseconds(300);
    while (!ready() && Clock::now() < bedtime) {
      lock.unlock();
      while (!(ready() && lock.try_lock()) && Clock::now() < bedtime) std::this_thread::yield();
      if (!lock.owns_lock()) lock.lock();
    }
    signal.wait(lock, ready);
  }

  // Runs as the library loads. The threads outlive an unloading, so their code has to stay: the
  // linker sees to that on Linux, and macOS keeps any library that has thread-local variables.
  static Threads* create() {
#ifdef _WIN32
    windows::keep_loaded(&shared_);
#else
    // A child has none of the threads, and one of them may have held the mutex.
    pthread_atfork(nullptr, nullptr, [] { shared_ = new Threads; });
#endif
    return new Threads;
  }

  static inline Threads* shared_ = create();

  std::mutex mutex_;
  std::condition_variable invited_, finished_;
  std::deque<Seat> seats_;
  std::atomic<size_t> free_seats_{0};  // their number, for reading without the mutex
  size_t idle_ = 0;
};

}  // namespace vx::cpu

// One CUDA block as fibers on the calling thread, scheduled in a seeded random order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <utility>
#include <vector>

namespace emulation {

// Saves the stack pointer in *from and resumes the stack `to`. Every register that a caller may
// rely on is declared clobbered, so the compiler saves it.
__attribute__((noinline, no_sanitize("address", "undefined"))) inline void switch_stack(void** from,
                                                                                        void* to) {
#if defined(__x86_64__)
  asm volatile(
      "sub $128, %%rsp; push %%rbp; lea 1f(%%rip), %%rax; push %%rax\n"
      "mov %%rsp, (%0); mov %1, %%rsp; pop %%rax; jmp *%%rax\n"
      "1: pop %%rbp; add $128, %%rsp"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0",
        "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
        "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
#elif defined(__aarch64__)
  register void** x0 asm("x0") = from;
  register void* x1 asm("x1") = to;
  asm volatile(
      "adr x2, 1f\n stp x2, x29, [sp, #-16]!\n mov x2, sp\n str x2, [%0]\n"
      "mov sp, %1\n ldp x2, x29, [sp], #16\n br x2\n 1:"
      : "+r"(x0), "+r"(x1)
      :
      : "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
        "x16", "x17", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x30",
        "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13",
        "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26",
        "v27", "v28", "v29", "v30", "v31", "memory", "cc");
#endif
}

struct Index {
  unsigned x = 0;
};

inline uint64_t seed = 0;

// What a card would have been asked to do, since the module was loaded.
struct Counts {
  int64_t launches, memsets, waits;
  int64_t copied_bytes;     // from global to shared memory, by asynchronous copies
  int64_t tensor_products;  // multiply-adds on the tensor cores, zeros included
};
inline Counts counts{};

class Grid {
 public:
  Index thread_index, block_index, block_size, grid_size;

  void run(unsigned blocks, unsigned threads, std::function<void()> body) {
    body_ = std::move(body);
    random_.seed(uint32_t(seed * 7919 + blocks + 1));
    block_size.x = threads;
    grid_size.x = blocks;
    if (fibers_.size() < threads) fibers_.resize(threads);
    std::vector<unsigned> order(blocks);
    std::iota(order.begin(), order.end(), 0u);
    std::shuffle(order.begin(), order.end(), random_);
    for (unsigned block : order) run_block(block);
  }

  // Lets another thread run now and then, as an atomic operation on a GPU would.
  void preempt() {
    if (random_() % 2) return;
    ready_.push_back(thread_index.x);
    suspend();
  }

  void sync_block() { arrive(block_barrier_, block_size.x); }
  void sync_warp() { arrive(warps_[thread_index.x / 32].barrier, 32); }

  // Every lane offers a word and sees all 32. Two buffers alternate, so one barrier is enough.
  const uint64_t* exchange(uint64_t word) {
    uint64_t* words = warps_[thread_index.x / 32].words[fibers_[thread_index.x].exchanges++ % 2];
    words[thread_index.x % 32] = word;
    sync_warp();
    return words;
  }

  // Shared memory is an allocation of its own, poisoned before each block.
  void* shared(const void* tag, size_t bytes) {
    auto& memory = shared_[tag];
    if (!memory) {
      memory.reset(static_cast<char*>(aligned_alloc(128, (bytes + 127) / 128 * 128)));
      memset(memory.get(), 0xff, bytes);
    }
    return memory.get();
  }

 private:
  static constexpr size_t kStackBytes = 128 * 1024;
  struct Fiber {
    std::unique_ptr<char[]> stack{new char[kStackBytes]};
    void* top = nullptr;
    unsigned exchanges = 0;
  };
  struct Warp {
    std::vector<unsigned> barrier;
    uint64_t words[2][32];
  };
  struct Free {
    void operator()(char* memory) const { free(memory); }
  };

  static void start();
  void suspend() { switch_stack(&fibers_[thread_index.x].top, scheduler_); }

  void arrive(std::vector<unsigned>& barrier, unsigned expected) {
    barrier.push_back(thread_index.x);
    if (barrier.size() == expected) {
      ready_.insert(ready_.end(), barrier.begin(), barrier.end());
      barrier.clear();
    }
    suspend();
  }

  void run_block(unsigned block) {
    block_index.x = block;
    shared_.clear();
    finished_ = 0;
    for (unsigned thread = 0; thread < block_size.x; ++thread) {
      Fiber& fiber = fibers_[thread];
      fiber.exchanges = 0;
      if (!fiber.top) {
        // Staggered, so that the fibers' frames do not compete for the same cache sets.
        fiber.top = fiber.stack.get() + kStackBytes - 64 * (1 + thread % 64);
        *static_cast<void (**)()>(fiber.top) = start;
      }
      ready_.push_back(thread);
    }
    while (!ready_.empty()) {
      std::swap(ready_[random_() % ready_.size()], ready_.back());
      thread_index.x = ready_.back();
      ready_.pop_back();
      switch_stack(&scheduler_, fibers_[thread_index.x].top);
    }
    if (finished_ != block_size.x) {
      *this = Grid();
      throw std::runtime_error("emulated kernel: not every thread reached a barrier");
    }
  }

  std::function<void()> body_;
  std::minstd_rand random_;
  std::vector<Fiber> fibers_;
  std::vector<unsigned> ready_, block_barrier_;
  Warp warps_[32];
  std::map<const void*, std::unique_ptr<char, Free>> shared_;
  void* scheduler_ = nullptr;
  unsigned finished_ = 0;
};

inline thread_local Grid grid;

// A fiber lives on from block to block.
inline void Grid::start() {
  for (;;) {
    grid.body_();
    ++grid.finished_;
    grid.suspend();
  }
}

}  // namespace emulation

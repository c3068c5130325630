// Loops and memory on the CPU. `cuda/runtime.h` gives the last group of names the same meaning.
#pragma once

#include <voxelops/core/context.h>
#include <voxelops/core/half.h>
#include <voxelops/core/ragged.h>
#include <voxelops/cpu/isa.h>
#include <voxelops/cpu/pool.h>

#include <algorithm>

namespace vx::cpu {

// Every entry begins with this.
inline void enter(const Context&) { check_isa(); }

// Fewer cheap elements than this are not worth waking a thread for.
constexpr int64_t kGrain = 8192;

// No template, or each body would be compiled twice: for the threads, and for the plain loop.
inline __attribute__((noinline)) void run_tasks(const Context& ctx, int64_t tasks, const void* body,
                                                Task run) {
  if (ctx.stream && tasks > 1 && ctx.threads > 1) {
    return static_cast<Pool*>(ctx.stream)->run_tasks(ctx.threads, tasks, body, run);
  }
  for (int64_t task = 0; task < tasks; ++task) {
    if (task > 0) ctx.poll();
    run(body, task, 0);
  }
}

// Runs `body(task, worker)` for every task; worker < ctx.threads. Exceptions reach the caller,
// who may also stop the op between tasks.
template <class F>
void parallel_tasks(const Context& ctx, int64_t tasks, const F& body) {
  run_tasks(ctx, tasks, &body, [](const void* body, int64_t task, int worker) {
    (*static_cast<const F*>(body))(task, worker);
  });
}

// [0, n) cut into at most one range for each thread.
struct Split {
  int64_t n;
  int parts;

  Split(const Context& ctx, int64_t n, int64_t grain = kGrain)
      : n(n), parts(int(std::clamp<int64_t>(n / grain, 1, ctx.threads))) {}
  int64_t begin(int64_t part) const { return n * part / parts; }
};

// Runs `body(part, begin, end)` for each range.
template <class F>
void parallel_ranges(const Context& ctx, const Split& split, const F& body) {
  parallel_tasks(ctx, split.parts,
                 [&](int64_t part, int) { body(part, split.begin(part), split.begin(part + 1)); });
}

// Calls `visit(i)`, in order, for each i in [0, n) that `owns(i)`. This lets a thread own some
// destinations without a sort. The filter has no branch to mispredict.
template <class Owns, class Visit>
VX_FN void for_owned(int64_t n, Owns owns, Visit visit) {
  constexpr int kBlock = 1024;
  uint16_t mine[kBlock];
  for (int64_t base = 0; base < n; base += kBlock) {
    const int size = int(lesser<int64_t>(kBlock, n - base));
    int count = 0;
    for (int j = 0; j < size; ++j) {
      mine[count] = uint16_t(j);
      count += owns(base + j);
    }
    for (int j = 0; j < count; ++j) visit(base + mine[j]);
  }
}

// Calls `body(value)` with a compile-time constant if the value is among `Common`.
template <int... Common, class F>
VX_FN void with_constant(int64_t value, const F& body) {
  if (!((value == Common && (body(std::integral_constant<int64_t, Common>()), true)) || ...)) {
    body(value);
  }
}

// Runs `body(i)` for every i in [0, n), in any order.
template <class F>
void for_each(const Context& ctx, int64_t n, const F& body, int64_t grain = kGrain) {
  parallel_ranges(ctx, Split(ctx, n, grain), [&](int64_t, int64_t begin, int64_t end) {
    simd([=](auto) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  });
}

// Runs `body(row, part)` for every row. Bad offsets raise here; CUDA would need a sync for that,
// and asserts.
template <class F>
void for_each_row(const Context& ctx, const Ragged& batch, const char* name, const F& body) {
  batch.check(name);
  for (int32_t part = 0; part < batch.parts; ++part) {
    const int64_t begin = batch.begin(part);
    for_each(ctx, batch.end(part) - begin, [=](int64_t j) { body(begin + j, part); });
  }
}

inline void fill_bytes(const Context& ctx, void* data, int value, int64_t bytes) {
  if (bytes == 0) return;
  parallel_ranges(ctx, Split(ctx, bytes, 32 * kGrain), [&](int64_t, int64_t begin, int64_t end) {
    memset(static_cast<char*>(data) + begin, value, end - begin);
  });
}

// Brings a few results to the host. On CUDA this is an op's one synchronisation.
template <class T>
Ints read(const Context&, const T* values, int count) {
  Ints result{{}, count};
  std::copy_n(values, count, result.values);
  return result;
}

inline void atomic_min(int32_t* target, int32_t value) {
  int32_t seen = __atomic_load_n(target, __ATOMIC_RELAXED);
  while (value < seen && !__atomic_compare_exchange_n(target, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
}

inline void atomic_max(int32_t* target, int32_t value) {
  int32_t seen = __atomic_load_n(target, __ATOMIC_RELAXED);
  while (value > seen && !__atomic_compare_exchange_n(target, &seen, value, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
  }
}

}  // namespace vx::cpu

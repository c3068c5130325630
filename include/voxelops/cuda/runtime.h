// Launches and memory on CUDA, all on the context's stream.
#pragma once

#include <voxelops/core/half.h>
#include <voxelops/core/ragged.h>
#include <voxelops/cuda/platform.h>

// Kernels assert on bad input where raising would need a sync, as torch's indexing does.
#undef NDEBUG
#include <cassert>

namespace vx::cuda {

constexpr unsigned kAllLanes = 0xffffffff;

// Every entry begins with this.
using platform::enter;

// The block's one instance of T in shared memory, uninitialised.
template <class T>
__device__ __forceinline__ T& shared() {
  static_assert(sizeof(T) <= 48 * 1024, "static shared memory ends at 48 KiB on every card");
  return platform::shared<T>();
}

// The extents of a launch.
struct Blocks {
  int64_t x, y, z;

  Blocks(int64_t x, int64_t y = 1, int64_t z = 1) : x(x), y(y), z(z) {}
  operator dim3() const { return dim3(unsigned(x), unsigned(y), unsigned(z)); }
};

// Whether there is anything to launch. The caller may stop the op here.
inline bool begin_launch(const Context& ctx, Blocks blocks) {
  if (blocks.x > INT32_MAX || blocks.y > 65535 || blocks.z > 65535) {
    throw std::length_error("the input needs more CUDA blocks than a launch may have");
  }
  ctx.poll();
  return blocks.x > 0 && blocks.y > 0 && blocks.z > 0;
}

// Runs `body()` in each of `blocks` x `Threads` threads. Blocks must not wait for one another.
// Unless it is 0, the compiler leaves registers for `Resident` blocks on a multiprocessor.
template <int Threads, int Resident = 0, class F>
void launch(const Context& ctx, int64_t blocks, const F& body) {
  static_assert(Threads % 32 == 0 && Threads <= 1024);
  if (begin_launch(ctx, blocks)) platform::launch<Threads, Resident>(ctx, unsigned(blocks), body);
}

template <class F>
struct EachElement {
  static constexpr int kThreads = 256;
  int64_t n;
  F body;

  __device__ void operator()() const {
    const int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x;
    if (i < n) body(i);
  }
};

// Runs `body(i)` for every i in [0, n), in any order. The grain is a hint for the CPU.
template <int Resident = 0, class F>
void for_each(const Context& ctx, int64_t n, const F& body, int64_t /*grain*/ = 0) {
  constexpr int kThreads = EachElement<F>::kThreads;
  launch<kThreads, Resident>(ctx, ceil_div(n, kThreads), EachElement<F>{n, body});
}

__device__ inline void assert_offsets(bool sound) {
  assert(sound && "offsets must rise from 0 to the number of rows");
}

inline void fill_bytes(const Context& ctx, void* data, int value, int64_t bytes) {
  if (bytes > 0) platform::fill_bytes(ctx, data, value, bytes);
}

// Brings a few results to the host: an op's one synchronisation.
template <class T>
Ints read(const Context& ctx, const T* values, int count) {
  T host[Ints::kCapacity];
  platform::copy_to_host(ctx, host, values, count * sizeof(T));
  Ints result{{}, count};
  for (int i = 0; i < count; ++i) result.values[i] = host[i];
  return result;
}

__device__ inline void atomic_min(int32_t* target, int32_t value) { atomicMin(target, value); }
__device__ inline void atomic_max(int32_t* target, int32_t value) { atomicMax(target, value); }

}  // namespace vx::cuda

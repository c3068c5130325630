// The host stand-in for include/voxelops/cuda/platform.h, and for the CUDA built-ins that our
// kernels may use: one-dimensional launches, barriers, full-warp exchanges and integer atomics.
#pragma once

#include <fibers.h>
#include <voxelops/core/context.h>

#define __device__
#define __host__
#define __forceinline__ inline
#define threadIdx emulation::grid.thread_index
#define blockIdx emulation::grid.block_index
#define blockDim emulation::grid.block_size
#define gridDim emulation::grid.grid_size

inline void __syncthreads() { emulation::grid.sync_block(); }
inline void __syncwarp() { emulation::grid.sync_warp(); }

template <class T>
T __shfl_sync(unsigned, T value, int lane) {
  uint64_t word = 0;
  memcpy(&word, &value, sizeof(T));
  memcpy(&value, emulation::grid.exchange(word) + lane % 32, sizeof(T));
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned lanes, T value, int flip) {
  return __shfl_sync(lanes, value, (threadIdx.x % 32) ^ flip);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
  const uint64_t* votes = emulation::grid.exchange(vote);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

template <class T, class F>
T emulated_atomic(T* target, F update) {
  static_assert(std::is_integral_v<T>, "float atomics would make results depend on timing");
  emulation::grid.preempt();
  const T old = *target;
  *target = update(old);
  return old;
}

template <class T>
T atomicAdd(T* target, T value) {
  return emulated_atomic(target, [=](T old) { return old + value; });
}

template <class T>
T atomicOr(T* target, T value) {
  return emulated_atomic(target, [=](T old) { return old | value; });
}

template <class T>
T atomicMin(T* target, T value) {
  return emulated_atomic(target, [=](T old) { return std::min(old, value); });
}

template <class T>
T atomicMax(T* target, T value) {
  return emulated_atomic(target, [=](T old) { return std::max(old, value); });
}

template <class T>
T atomicCAS(T* target, T expected, T value) {
  return emulated_atomic(target, [=](T old) { return old == expected ? value : old; });
}

namespace vx::cuda::platform {

inline void enter(const Context&) {}

template <int Threads, int Resident, class F>
void launch(const Context&, unsigned blocks, const F& body) {
  ++emulation::counts.launches;
  emulation::grid.run(blocks, Threads, body);
}

template <class T>
T& shared() {
  static char tag;
  return *static_cast<T*>(emulation::grid.shared(&tag, sizeof(T)));
}

inline void fill_bytes(const Context&, void* data, int value, int64_t bytes) {
  ++emulation::counts.memsets;
  memset(data, value, bytes);
}

inline void copy_to_host(const Context&, void* host, const void* device, int64_t bytes) {
  ++emulation::counts.waits;
  memcpy(host, device, bytes);
}

// CUB starts one kernel to clear its tile states and one to scan.
template <class T>
void exclusive_sum(Context&, T* values, int64_t n) {
  emulation::counts.launches += 2;
  T sum = 0;
  for (int64_t i = 0; i < n; ++i) sum += std::exchange(values[i], sum);
}

// CUB sorts what fits one block in one launch. Otherwise it makes two memsets and two launches for
// its histograms, and one of each for every eight bits.
template <class U>
void radix_sort(Context&, const U* keys, const int32_t* values, int64_t n, int bits, U* sorted_keys,
                int32_t* sorted_values) {
  const bool one_block = n <= 256 * (sizeof(U) > 4 ? 9 : 19);
  emulation::counts.launches += one_block ? 1 : 2 + ceil_div(bits, 8);
  emulation::counts.memsets += one_block ? 0 : 2 + ceil_div(bits, 8);
  const U mask = bits == 0 ? 0 : U(-1) >> (8 * sizeof(U) - bits);
  std::vector<int64_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [=](int64_t a, int64_t b) { return (keys[a] & mask) < (keys[b] & mask); });
  for (int64_t i = 0; i < n; ++i) {
    sorted_keys[i] = keys[order[i]];
    sorted_values[i] = values[order[i]];
  }
}

}  // namespace vx::cuda::platform

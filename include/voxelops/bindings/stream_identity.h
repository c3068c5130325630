// Which CUDA stream a handle stands for, to tell whether cached work is ordered before new work.
#pragma once

#include <atomic>
#include <cstdint>

namespace vx {

// The handle itself, except that `cudaStreamPerThread` is another stream in each thread. Those get
// odd numbers that no handle has, and that no later thread gets again.
inline const void* stream_identity(const void* handle) {
  constexpr uintptr_t kPerThread = 2;
  static std::atomic<uintptr_t> threads{0};
  static thread_local const uintptr_t own = 2 * threads++ + 3;
  return uintptr_t(handle) == kPerThread ? reinterpret_cast<const void*>(own) : handle;
}

}  // namespace vx

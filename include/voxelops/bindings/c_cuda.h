// What the C library needs of the CUDA runtime and driver.
#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

namespace vx::c::gpu {

// The runtime knows only devices, and going back to one would make a context there. The driver is
// looked up late, so that the library loads without it.
struct Driver {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  int (*get_context)(void**) = find<int(void**)>("cuCtxGetCurrent");
  int (*set_context)(void*) = find<int(void*)>("cuCtxSetCurrent");

  template <class F>
  F* find(const char* name) const {
    return library ? reinterpret_cast<F*>(dlsym(library, name)) : nullptr;
  }
};

inline const Driver& driver() {
  static const Driver found;
  return found;
}

// Makes a device current for its lifetime, unless a context of it is, and then restores the
// thread's context, or its lack of one. If it cannot, the op itself will say why.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) {
    if (device < 0 || !driver().library) return;
    if (driver().get_context(&before_)) before_ = nullptr;  // CUDA has not started yet
    int current = -1;
    if (before_ && !cudaGetDevice(&current) && current == device) return;
    switched_ = !cudaSetDevice(device);
    if (!switched_) cudaGetLastError();
  }
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (switched_) driver().set_context(before_);
  }

 private:
  void* before_ = nullptr;
  bool switched_ = false;
};

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(std::string("CUDA error in voxelops: ") + cudaGetErrorString(status));
}

// A pool that keeps what it has. The default one, whose settings are the program's to choose, hands
// its free memory back at every sync, and the next op would have to map it again.
inline cudaMemPool_t pool_of(int device) {
  static std::mutex mutex;
  static std::map<int, cudaMemPool_t> pools;
  const std::lock_guard lock(mutex);
  cudaMemPool_t& pool = pools[device];
  if (pool) return pool;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  uint64_t threshold = UINT64_MAX;
  // The first op may come while some stream is capturing a graph.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode));
  cudaError_t status = cudaMemPoolCreate(&pool, &properties);
  if (!status) status = cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold);
  cudaThreadExchangeStreamCaptureMode(&mode);
  check(status);
  return pool;
}

inline void* allocate(size_t bytes, int device, void* stream) {
  void* data = nullptr;
  const cudaError_t status =
      cudaMallocFromPoolAsync(&data, bytes, pool_of(device), static_cast<cudaStream_t>(stream));
  if (status == cudaErrorMemoryAllocation) return cudaGetLastError(), nullptr;
  check(status);
  return data;
}

inline void synchronize() {
  if (cudaDeviceSynchronize()) cudaGetLastError();
}

inline void release(void* data, void* stream) {
  if (cudaFreeAsync(data, static_cast<cudaStream_t>(stream))) cudaGetLastError();
}

// The number of the graph that this stream is capturing, or 0.
inline uint64_t capture_id(void* stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  unsigned long long id = 0;
  if (cudaStreamGetCaptureInfo(static_cast<cudaStream_t>(stream), &status, &id)) cudaGetLastError();
  return status == cudaStreamCaptureStatusActive ? id : 0;
}

}  // namespace vx::c::gpu

// What the C library needs of the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace vx::c::gpu {

// Makes a device current for its lifetime. If it cannot, the op itself will say why.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) {
    if (device < 0) return;
    if (cudaGetDevice(&before_) || before_ == device || cudaSetDevice(device)) before_ = -1;
    cudaGetLastError();
  }
  DeviceGuard(const DeviceGuard&) = delete;
  ~DeviceGuard() {
    if (before_ >= 0) cudaSetDevice(before_);
  }

 private:
  int before_ = -1;
};

inline void* allocate(size_t bytes, void* stream) {
  void* data = nullptr;
  const cudaError_t status = cudaMallocAsync(&data, bytes, static_cast<cudaStream_t>(stream));
  if (status == cudaSuccess) return data;
  cudaGetLastError();
  if (status == cudaErrorMemoryAllocation) return nullptr;
  throw std::runtime_error(std::string("CUDA error in voxelops: ") + cudaGetErrorString(status));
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

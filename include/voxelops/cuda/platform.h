// Everything that calls the CUDA runtime or CUB. The tests' emulation replaces this file alone.
#pragma once

#include <cuda_runtime.h>
#include <voxelops/core/context.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <string>

namespace vx::cuda::platform {

// What to do about the errors that mean that the build does not suit the machine.
inline std::string remedy(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  const auto cuda = [](int number) {
    return "CUDA " + text(number / 1000) + "." + text(number % 1000 / 10);
  };
  if (status == cudaErrorNoKernelImageForDevice) {
    return ". This build has no code for this card. Rebuild voxelops on this machine with "
           "TORCH_CUDA_ARCH_LIST unset, or with the card's compute capability in it";
  }
  if (status != cudaErrorInsufficientDriver && status != cudaErrorUnsupportedPtxVersion) return "";
  const std::string built = ". voxelops was built with " + cuda(CUDART_VERSION);
  if (driver == 0) return built + ", and found no NVIDIA driver. Install one that supports it";
  return built + ", but the driver supports only " + cuda(driver) +
         ". Update the driver, or rebuild voxelops with CUDA_HOME at a toolkit no newer than that";
}

inline void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  const std::string message = cudaGetErrorString(status) + remedy(status);
  cudaGetLastError();  // or the next launch would find this error and take the blame
  throw std::runtime_error("CUDA error in voxelops: " + message);
}

// The static runtime has its own current device. The binding restores the caller's afterwards.
inline void enter(const Context& ctx) { check(cudaSetDevice(ctx.device)); }

inline cudaStream_t stream_of(const Context& ctx) { return static_cast<cudaStream_t>(ctx.stream); }

template <int Threads, int Resident, class F>
__global__ void __launch_bounds__(Threads, Resident) kernel(const F body) {
  body();
}

template <int Threads, int Resident, class F>
void launch(const Context& ctx, unsigned blocks, const F& body) {
  kernel<Threads, Resident><<<blocks, Threads, 0, stream_of(ctx)>>>(body);
  check(cudaGetLastError());
}

template <class T>
__device__ __forceinline__ T& shared() {
  __shared__ alignas(128) unsigned char storage[sizeof(T)];
  return *reinterpret_cast<T*>(storage);
}

inline void fill_bytes(const Context& ctx, void* data, int value, int64_t bytes) {
  check(cudaMemsetAsync(data, value, bytes, stream_of(ctx)));
}

inline void copy_to_host(const Context& ctx, void* host, const void* device, int64_t bytes) {
  const cudaStream_t stream = stream_of(ctx);
  check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
}

// CUB is called twice: with null storage to size it, then to run.
template <class F>
void with_storage(Context& ctx, const F& call) {
  size_t bytes = 0;
  check(call(nullptr, bytes, stream_of(ctx)));
  void* storage = ctx.scratch<char>(greater<int64_t>(bytes, 1));
  check(call(storage, bytes, stream_of(ctx)));
}

template <class T>
void exclusive_sum(Context& ctx, T* values, int64_t n) {
  with_storage(ctx, [=](void* storage, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceScan::ExclusiveSum(storage, bytes, values, values, int(n), stream);
  });
}

template <class U>
void radix_sort(Context& ctx, const U* keys, const int32_t* values, int64_t n, int bits,
                U* sorted_keys, int32_t* sorted_values) {
  with_storage(ctx, [=](void* storage, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys, sorted_keys, values, sorted_values,
                                           int(n), 0, bits, stream);
  });
}

}  // namespace vx::cuda::platform

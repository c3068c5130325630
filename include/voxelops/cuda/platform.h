// Everything that calls the CUDA runtime.
#pragma once

#include <cuda_runtime.h>
#include <voxelops/core/context.h>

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

// A context that is current on the op's device stays, where `cudaSetDevice` would replace it with
// the primary one. Otherwise the binding restores the caller's afterwards.
inline void enter(const Context& ctx) {
  int current = -1;
  check(cudaGetDevice(&current));
  if (current != ctx.device) check(cudaSetDevice(ctx.device));
}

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

inline int multiprocessors(const Context& ctx) {
  int count = 0;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, ctx.device));
  return count;
}

// A kernel has to ask for more than 48 KiB, on each device.
template <class Function>
void allow_shared_bytes(Function* kernel, int bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
}

}  // namespace vx::cuda::platform

// What nvcc's generated host code calls: registration and launches.
#include <algorithm>
#include <cstdio>
#include <unordered_map>
#include <utility>

#include "api.h"

namespace ptxsim {
namespace {

struct Registered {
  Module* module;
  const char* name;
};

// Kernels and variables, by their address on the host.
std::unordered_map<const void*, Registered>& registry() {
  static auto& all = *new std::unordered_map<const void*, Registered>;
  return all;
}

Registered registered(const void* host, cudaError_t otherwise) {
  const auto found = registry().find(host);
  require(found != registry().end(), otherwise);
  require(found->second.module->has_ptx(), cudaErrorNoKernelImageForDevice);
  return found->second;
}

Kernel& kernel_of(const void* host) {
  const auto [module, name] = registered(host, cudaErrorInvalidDeviceFunction);
  Kernel* kernel = module->kernel(name);
  require(kernel, cudaErrorInvalidDeviceFunction);
  return *kernel;
}

void note_coverage(const char* event, const std::string& title) {
  FILE* file = std::fopen(settings().coverage, "a");
  if (!file) fail(Error::Other, "cannot write to %s", settings().coverage);
  std::setvbuf(file, nullptr, _IONBF, 0);  // one write, since other processes append too
  std::fputs(format("%s\t%s\n", event, title.c_str()).c_str(), file);
  std::fclose(file);
}

// torch registers tens of thousands of kernels, so the mangled name is tried first.
void note_registered(const char* name) {
  const Text watch = settings().watch;
  if (Text(name).find(watch.substr(0, watch.find(':'))) == Text::npos) return;
  const std::string title = demangled(name);
  if (title.find(watch) != std::string::npos) note_coverage("registered", title);
}

struct Configuration {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
};
thread_local std::vector<Configuration> configurations;

}  // namespace

void launch(Kernel& kernel, Dim grid, Dim block, size_t shared, cudaStream_t stream,
            void** arguments) {
  const bool grid_fits = grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535;
  const bool block_fits =
      block.x <= 1024 && block.y <= 1024 && block.z <= 64 && block.size() <= 1024;
  require(grid_fits && block_fits && grid.size() && block.size(), cudaErrorInvalidConfiguration);
  require(block.size() <= kernel.max_threads && shared <= kernel.dynamic_limit);
  require(!kernel.exact_threads || block.size() == kernel.exact_threads);
  Launch job{&kernel, grid, block, uint32_t(shared), std::vector<uint8_t>(kernel.param_size)};
  for (const Slot& slot : kernel.entry->inputs) {
    std::memcpy(&job.params[slot.offset], *arguments++, slot.size);
  }
  ++totals.launches, totals.watched_launches += kernel.watched;
  if (kernel.watched && settings().coverage && !std::exchange(kernel.launched, true)) {
    note_coverage("launched", kernel.title);
  }
  enqueue(stream, [job = std::move(job)] { execute(job); });
}

cudaFuncAttributes attributes_of(Kernel& kernel) {
  cudaFuncAttributes found{};
  found.sharedSizeBytes = kernel.shared_size;
  found.localSizeBytes = kernel.entry->local_size;
  found.maxThreadsPerBlock = kernel.max_threads;
  found.numRegs = 32;
  found.ptxVersion = found.binaryVersion = kernel.module->arch();
  found.maxDynamicSharedSizeBytes = kernel.dynamic_limit;
  return found;
}

void allow_dynamic_shared(Kernel& kernel, int bytes) {
  const int limit = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  require(bytes >= 0 && bytes <= limit - int(kernel.shared_size));
  kernel.dynamic_limit = bytes;
}

}  // namespace ptxsim

using namespace ptxsim;

EXPORT Module* __cudaRegisterFatBinary(void* fatbin) { return new Module(fatbin); }
EXPORT void __cudaRegisterFatBinaryEnd(Module*) {}
EXPORT void __cudaUnregisterFatBinary(Module*) {}

EXPORT void __cudaRegisterFunction(Module* module, const void* host, char*, const char* name) {
  guarded([&] {
    registry().try_emplace(host, Registered{module, name});
    if (settings().coverage && settings().watch) note_registered(name);
  });
}

EXPORT void __cudaRegisterVar(Module* module, const void* host, char*, const char* name) {
  guarded([&] { registry().try_emplace(host, Registered{module, name}); });
}

EXPORT unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared,
                                            cudaStream_t stream) {
  configurations.push_back({grid, block, shared, stream});
  return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                              cudaStream_t* stream) {
  const Configuration last = configurations.back();
  configurations.pop_back();
  *grid = last.grid, *block = last.block, *shared = last.shared, *stream = last.stream;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* host, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream) {
  return guarded([&] {
    launch(kernel_of(host), {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, shared, stream,
           arguments);
  });
}

// A kernel's handle is its address on the host.
EXPORT cudaError_t __cudaGetKernel(const void** kernel, const void* host) {
  return *kernel = host, cudaSuccess;
}

EXPORT cudaError_t __cudaLaunchKernel(const void* host, dim3 grid, dim3 block, void** arguments,
                                      size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(host, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* c, const void* host, void** arguments) {
  return cudaLaunchKernel(host, c->gridDim, c->blockDim, arguments, c->dynamicSmemBytes, c->stream);
}

// CUDA 12's struct is as long as 13's.
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void* host) {
  return guarded([&] { *found = attributes_of(kernel_of(host)); });
}

cudaError_t cudaFuncSetAttribute(const void* host, cudaFuncAttribute which, int value) {
  if (which != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  return guarded([&] { allow_dynamic_shared(kernel_of(host), value); });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads,
                                                          size_t) {
  return *blocks = std::clamp(1024 / std::max(threads, 1), 1, 4), cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* host,
                                                                   int threads, size_t shared,
                                                                   unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, host, threads, shared);
}

cudaError_t cudaGetSymbolAddress(void** address, const void* host) {
  return guarded([&] {
    const auto [module, name] = registered(host, cudaErrorInvalidSymbol);
    Symbol* symbol = module->symbol(name);
    require(symbol, cudaErrorInvalidSymbol);
    *address = reinterpret_cast<void*>(module->address_of(*symbol));
  });
}

cudaError_t cudaMemcpyToSymbol(const void* host, const void* from, size_t size, size_t offset,
                               cudaMemcpyKind kind) {
  void* address;
  if (const cudaError_t status = cudaGetSymbolAddress(&address, host)) return status;
  return cudaMemcpy(static_cast<char*>(address) + offset, from, size, kind);
}

// Borrows the threads of the OpenMP runtime that torch has loaded. Linking one would bring a
// second: its threads would spin against torch's, and on Windows and macOS it would abort the
// process.
#pragma once

#include <voxelops/cpu/team.h>

#ifdef _WIN32
#include <voxelops/cpu/windows.h>
#else
#include <dlfcn.h>
#endif

namespace vx::python {

// How to run a region on those threads, or null if torch has none.
#ifdef _WIN32

// By the call that Intel's and LLVM's compilers emit. The team has torch's size.
inline cpu::RunRegion find_openmp(const char* /*torch_module*/) {
  struct Location {
    int32_t reserved, flags, more_reserved[2];
    const char* source;
  };
  using Member = void (*)(int32_t* thread, int32_t* worker, cpu::Region*);
  using Fork = void (*)(const Location*, int32_t arguments, Member, ...);
  static const auto fork = Fork(cpu::windows::find_loaded("libiomp5md.dll", "__kmpc_fork_call"));
  if (!fork) return nullptr;
  return [](cpu::Region& region) {
    static Location nowhere{0, 2, {}, ";unknown;unknown;0;0;;"};
    const Member member = [](int32_t*, int32_t* worker, cpu::Region* at) { at->work(*worker); };
    fork(&nowhere, 1, member, &region);
  };
}

#else

// By the call that GCC emits, which LLVM's and Intel's runtimes have too. `dlsym` searches what
// torch's module depends on, so the runtime's file may have any name.
inline cpu::RunRegion find_openmp(const char* torch_module) {
  using Parallel = void (*)(void (*member)(void*), void* data, unsigned threads, unsigned flags);
  void* torch = dlopen(torch_module, RTLD_LAZY | RTLD_NOLOAD);
  if (!torch) return nullptr;
  static const auto parallel = Parallel(dlsym(torch, "GOMP_parallel"));
  static const auto worker = reinterpret_cast<int (*)()>(dlsym(torch, "omp_get_thread_num"));
  if (!parallel || !worker) return nullptr;
  return [](cpu::Region& region) {
    const auto member = [](void* at) { static_cast<cpu::Region*>(at)->work(worker()); };
    parallel(member, &region, region.workers, 0);
  };
}

#endif

}  // namespace vx::python

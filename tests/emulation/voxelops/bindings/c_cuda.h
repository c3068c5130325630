// The emulated device's memory is the host's, and it has neither a current device nor graphs.
#pragma once

#include <cstdint>
#include <cstdlib>

namespace vx::c::gpu {

struct DeviceGuard {
  explicit DeviceGuard(int) {}
};

inline void* allocate(size_t bytes, void*) { return aligned_alloc(256, (bytes + 255) / 256 * 256); }
inline void release(void* data, void*) { free(data); }
inline uint64_t capture_id(void*) { return 0; }

}  // namespace vx::c::gpu

// The C library's memory: the caller's allocator, blocks that go back to it, and caches.
#pragma once

#include <voxelops/bindings/c_arguments.h>
#include <voxelops/bindings/stream_identity.h>

#include <list>
#include <mutex>
#include <utility>

#if VX_WITH_CUDA
#include <voxelops/bindings/c_cuda.h>
#else
// `Place` refuses CUDA before any of these is needed.
namespace vx::c::gpu {
struct DeviceGuard {
  explicit DeviceGuard(int) {}
};
inline void* allocate(size_t, int, void*) { return nullptr; }
inline void synchronize() {}
inline void release(void*, void*) {}
inline uint64_t capture_id(void*) { return 0; }
}  // namespace vx::c::gpu
#endif

namespace vx::c {

// A checked copy of the caller's context.
struct Place : voxelops_context {
  explicit Place(const voxelops_context* given) : voxelops_context{} {
    read_struct(given, "context", static_cast<voxelops_context*>(this), sizeof(voxelops_context));
    require(device_type == VOXELOPS_CPU || device_type == VOXELOPS_CUDA,
            "context->device_type must be VOXELOPS_CPU or VOXELOPS_CUDA, got ", device_type);
    if (device_type == VOXELOPS_CUDA && !VX_WITH_CUDA) {
      throw Refusal(VOXELOPS_UNSUPPORTED,
                    "this build of libvoxelops is CPU-only. Build it again with nvcc on the PATH "
                    "and VOXELOPS_CPU_ONLY unset");
    }
    require_range("context->device_index", device_index, 0, INT32_MAX);
    require_range("context->threads", threads, 0, 1024);
    require(allocate || !release, "context->release needs context->allocate");
  }

  int device() const { return device_type == VOXELOPS_CUDA ? device_index : -1; }

  void* take(int64_t bytes, int32_t purpose) const {
    if (allocate) return allocate(user, bytes, purpose, stream);
    if (device() >= 0) return gpu::allocate(bytes, device(), stream);
    return ::operator new(bytes, std::align_val_t(VOXELOPS_ALIGNMENT), std::nothrow);
  }

  void give_back(void* data) const {
    if (!data || (allocate && !release)) return;
    const gpu::DeviceGuard guard(device());
    if (release) return release(user, data, stream);
    if (device() >= 0) return gpu::release(data, stream);
    ::operator delete(data, std::align_val_t(VOXELOPS_ALIGNMENT));
  }
};

class Block {
 public:
  Block(const Place& place, int64_t bytes, int32_t purpose) : place_(place) {
    // A size that overflowed is negative, or near the limit.
    if (!within(bytes, INT64_MAX / 2)) {
      throw Refusal(VOXELOPS_OUT_OF_MEMORY, "the op needs more memory than can be addressed");
    }
    if (!(data_ = place.take(greater<int64_t>(bytes, 1), purpose))) {
      throw Refusal(VOXELOPS_OUT_OF_MEMORY,
                    "could not allocate " + text(Grouped{bytes}) + " bytes");
    }
    if (uintptr_t(data_) % VOXELOPS_ALIGNMENT) {
      place.give_back(data_);
      fail(Fault::value, "context->allocate must align to ", VOXELOPS_ALIGNMENT, " bytes");
    }
  }
  Block(const Block&) = delete;
  ~Block() { place_.give_back(data_); }

  void* data() const { return data_; }
  const Place& place() const { return place_; }
  void hand_over() { data_ = nullptr; }

 private:
  Place place_;
  void* data_;
};

// What a private layout was derived from, and where.
struct Origin {
  const void* source;
  int32_t dtype;
  Ints key;
  int device;
  const void* stream;  // its `stream_identity`
  uint64_t capture;

  // Another stream could read a layout before it is written, and a capture writes nothing until
  // its graph is replayed.
  bool serves(const Origin& wanted) const {
    return source == wanted.source && dtype == wanted.dtype && key == wanted.key &&
           device == wanted.device && stream == wanted.stream &&
           (capture == 0 || capture == wanted.capture);
  }
};

struct Derived {
  voxelops_cache* cache;
  Origin origin;
  Block memory;

  Derived(voxelops_cache* cache, const Origin& origin, const Place& place, int64_t bytes)
      : cache(cache), origin(origin), memory(place, bytes, VOXELOPS_CACHED) {}

  // This thread cannot queue the release behind the work on another thread's own stream.
  ~Derived() {
    if (origin.device < 0 || origin.stream == stream_identity(memory.place().stream)) return;
    const gpu::DeviceGuard guard(origin.device);
    gpu::synchronize();
  }
};

}  // namespace vx::c

// Layouts stay until the cache goes, since another thread may be reading any of them.
struct voxelops_cache {
  const void* find(const vx::c::Origin& wanted) {
    const std::lock_guard lock(mutex_);
    return find_locked(wanted);
  }

  // Takes the first of a list, unless another thread has derived the same meanwhile.
  void keep_first(std::list<vx::c::Derived>& fresh) {
    std::list<vx::c::Derived> first;
    first.splice(first.end(), fresh, fresh.begin());
    const std::lock_guard lock(mutex_);
    if (!find_locked(first.front().origin)) layouts_.splice(layouts_.end(), first);
  }

 private:
  const void* find_locked(const vx::c::Origin& wanted) const {
    for (const vx::c::Derived& layout : layouts_) {
      if (layout.origin.serves(wanted)) return layout.memory.data();
    }
    return nullptr;
  }

  std::mutex mutex_;
  std::list<vx::c::Derived> layouts_;
};

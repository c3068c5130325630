// Allocations, copies and fills.
#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>

#include "api.h"
#include "heap.h"

using namespace ptxsim;

// Only the amounts: freed memory is never used again, so that a stale pointer faults.
struct CUmemPoolHandle_st {
  uint64_t threshold = 0, spare = 0;
};

namespace {

uint8_t* bytes_at(const void* pointer, size_t size) {
  uint8_t* data = heap::locate(pointer, size);
  if (data) return data;
  fail(Error::Address, "a copy or fill of %zu bytes at %p is %s", size, pointer,
       heap::describe(uint64_t(pointer)).c_str());
}

bool pageable(const void* pointer) {
  return !heap::is_device(pointer) && !heap::find(uint64_t(pointer));
}

void allocate(void** pointer, size_t size) {
  bind_context();
  *pointer = size ? reinterpret_cast<void*>(heap::allocate(size)) : nullptr;
  require(*pointer || !size, cudaErrorMemoryAllocation);
  totals.allocated_bytes += size;
}

// The first is the default pool.
auto& pools = *new std::deque<CUmemPoolHandle_st>(1);
// The pool and the size of each allocation from one.
auto& lent = *new std::map<void*, std::pair<cudaMemPool_t, size_t>>;

void release(void* pointer) {
  if (const auto loan = lent.extract(pointer)) loan.mapped().first->spare += loan.mapped().second;
  if (pointer && !heap::release(uint64_t(pointer))) fail(Error::Address, "bad free of %p", pointer);
}

void copy(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  if (!size) return;
  const bool reads_card = kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDeviceToDevice;
  const bool writes_card = kind == cudaMemcpyHostToDevice || kind == cudaMemcpyDeviceToDevice;
  require(!(reads_card && pageable(from)) && !(writes_card && pageable(to)));
  const uint8_t* source = bytes_at(from, size);
  bytes_at(to, size);
  // Pageable memory is read at once, and written before the call returns.
  if (pageable(from) && !capturing(stream)) {
    enqueue(stream, [=, staged = std::vector<uint8_t>(source, source + size)] {
      std::memcpy(bytes_at(to, size), staged.data(), size);
    });
  } else {
    enqueue(stream, [=] { std::memmove(bytes_at(to, size), bytes_at(from, size), size); });
  }
  if (pageable(to) && !capturing(stream)) synchronize(stream);
}

}  // namespace

size_t ptxsim::pooled_bytes() {
  size_t total = 0;
  for (const auto& pool : pools) total += pool.spare;
  return total;
}

void ptxsim::trim_pools() {
  for (auto& pool : pools) pool.spare = std::min(pool.spare, pool.threshold);
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return guarded([&] { forbid_during_capture(), allocate(pointer, size); });
}

cudaError_t cudaFree(void* pointer) {
  return guarded(
      [&] { forbid_during_capture(), bind_context(), synchronize_device(), release(pointer); });
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return guarded([&] {
    require(properties->allocType == cudaMemAllocationTypePinned);
    require(properties->location.type == cudaMemLocationTypeDevice, cudaErrorNotSupported);
    require_card(properties->location.id), forbid_during_capture();
    *pool = &pools.emplace_back();
  });
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr which, void* value) {
  return guarded([&] {
    require(which == cudaMemPoolAttrReleaseThreshold, cudaErrorNotSupported);
    pool->threshold = *static_cast<uint64_t*>(value);
  });
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, size_t size, cudaMemPool_t pool, cudaStream_t) {
  return guarded([&] {
    allocate(pointer, size);
    pool->spare -= std::min(pool->spare, size);
    lent[*pointer] = {pool, size};
  });
}

cudaError_t cudaMallocAsync(void** pointer, size_t size, cudaStream_t stream) {
  return cudaMallocFromPoolAsync(pointer, size, &pools.front(), stream);
}

// What a graph allocates stays allocated.
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return guarded([&] { capturing(stream) ? void() : enqueue(stream, [=] { release(pointer); }); });
}

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned) {
  return guarded([&] { forbid_during_capture(), heap::pin(pointer, size); });
}

cudaError_t cudaHostUnregister(void* pointer) {
  return guarded([&] { synchronize_device(), require(!pointer || heap::unpin(pointer)); });
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned flags) {
  *pointer = std::aligned_alloc(512, round_up(size + 1, 512));
  if (!*pointer) return cudaErrorMemoryAllocation;
  poison(*pointer, size);
  return cudaHostRegister(*pointer, size, flags);
}

cudaError_t cudaMallocHost(void** pointer, size_t size) { return cudaHostAlloc(pointer, size, 0); }

cudaError_t cudaFreeHost(void* pointer) {
  const cudaError_t status = cudaHostUnregister(pointer);
  if (status == cudaSuccess) std::free(pointer);
  return status;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer) {
  return guarded([&] {
    const heap::Allocation* allocation = heap::find(uint64_t(pointer));
    void* same = const_cast<void*>(pointer);
    found->type = !allocation            ? cudaMemoryTypeUnregistered
                  : allocation->pinned() ? cudaMemoryTypeHost
                                         : cudaMemoryTypeDevice;
    found->device = allocation ? 0 : cudaInvalidDeviceId;
    found->devicePointer = allocation ? same : nullptr;
    found->hostPointer = heap::is_device(pointer) ? nullptr : same;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return guarded([&] { copy(to, from, size, kind, stream); });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return guarded([&] { copy(to, from, size, kind, nullptr), synchronize(nullptr); });
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t size, cudaStream_t stream) {
  return guarded([&] {
    if (!size) return;
    require(!pageable(to));
    bytes_at(to, size);
    ++totals.memsets;
    enqueue(stream, [=] { std::memset(bytes_at(to, size), value, size); });
  });
}

cudaError_t cudaMemset(void* to, int value, size_t size) {
  return cudaMemsetAsync(to, value, size);
}

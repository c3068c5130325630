// The C binding: one call of an op, and the functions that `c_types.h` declares. Only the library's
// one generated source includes it.
#pragma once

#include <voxelops/bindings/c_memory.h>
#include <voxelops/cpu/threads.h>

#include <cstdio>

// An op's entry on the call's device.
#if VX_WITH_CUDA
#define VX_ENTRY(call, entry) ((call).device < 0 ? ::vx::cpu::entry : ::vx::cuda::entry)
#else
#define VX_ENTRY(call, entry) ::vx::cpu::entry
#endif

namespace vx::c {

// A plain array, so that reporting a lack of memory needs none.
inline thread_local char message[1024];

inline voxelops_status report(voxelops_status status, const char* words) {
  snprintf(message, sizeof message, "%s", words);
  return status;
}

// The status of the exception that is being handled.
inline voxelops_status failure() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return report(refusal.status, refusal.what());
  } catch (const Error& error) {
    static_assert(VOXELOPS_BAD_VALUE + int(Fault::duplicate) == VOXELOPS_DUPLICATE_COORDINATES);
    return report(VOXELOPS_BAD_VALUE + int(error.fault), error.what());
  } catch (const std::length_error& error) {
    return report(VOXELOPS_BAD_VALUE, error.what());
  } catch (const std::bad_alloc&) {
    return report(VOXELOPS_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return report(VOXELOPS_FAILED, error.what());
  } catch (...) {
    return report(VOXELOPS_FAILED, "context->allocate threw an exception");
  }
}

template <class F>
voxelops_status guarded(const F& body) {
  try {
    body();
  } catch (...) {
    return failure();
  }
  message[0] = 0;
  return VOXELOPS_OK;
}

// The tensors of a caller's struct of results, which may be of another release.
struct Results {
  voxelops_tensor* tensors = nullptr;
  int count = 0;

  Results() = default;
  Results(void* given, size_t least) {
    const size_t bytes = size_of(given, "results", least) - sizeof(size_t);
    require(bytes % sizeof(voxelops_tensor) == 0,
            "results->struct_size must be the size of that struct, got ", bytes + sizeof(size_t));
    tensors = reinterpret_cast<voxelops_tensor*>(static_cast<size_t*>(given) + 1);
    count = int(bytes / sizeof(voxelops_tensor));
  }
};

class Call final : public Context {
 public:
  Call(const voxelops_context* context, int results)
      : place_(context), guard_(place_.device()), results_(results) {
    threads = greater(int(place_.threads), 1);
    device = place_.device();
    stream = device < 0 ? static_cast<cpu::Pool*>(&team_) : place_.stream;
  }

  Tensor tensor(const char* name, const voxelops_tensor& given, bool written = false) {
    require(!written || !given.cache, name, " changes in place, so it cannot have a cache");
    if (given.cache) cached_.push_back(&given);
    return tensor_of(name, given, device);
  }

  MaybeTensor maybe_tensor(const char* name, const voxelops_tensor& given) {
    return given.dtype == VOXELOPS_NONE && !given.data ? MaybeTensor() : tensor(name, given);
  }

  // After an op has ended well. Until then, everything goes back to the allocator with the call.
  void hand_over(const Results& wanted) {
    while (!derived_.empty()) derived_.front().cache->keep_first(derived_);
    for (int slot = 0; slot < lesser(wanted.count, int(results_.size())); ++slot) {
      wanted.tensors[slot] = results_[slot].tensor;
      if (results_[slot].memory) results_[slot].memory->hand_over();
    }
  }

  const void* recall(const void* source, const Ints& key) override {
    const voxelops_tensor* tensor = cached_at(source);
    return tensor ? tensor->cache->find(origin(*tensor, key)) : nullptr;
  }

  void* remember(const void* source, const Ints& key, int64_t bytes) override {
    const voxelops_tensor* tensor = cached_at(source);
    if (!tensor) return scratch<char>(bytes);
    derived_.emplace_back(tensor->cache, origin(*tensor, key), place_, bytes);
    return paged(derived_.back().memory.data(), bytes);
  }

 private:
  struct Result {
    voxelops_tensor tensor{};
    Block* memory = nullptr;
  };

  const voxelops_tensor* cached_at(const void* source) const {
    for (const voxelops_tensor* tensor : cached_) {
      if (source && tensor->data == source) return tensor;
    }
    return nullptr;
  }

  Origin origin(const voxelops_tensor& tensor, const Ints& key) const {
    const uint64_t capture = device < 0 ? 0 : gpu::capture_id(stream);
    return {tensor.data, tensor.dtype, key, device, stream_identity(device < 0 ? nullptr : stream),
            capture};
  }

  void* allocate(int64_t bytes) override {
    return blocks_.emplace_back(place_, bytes, VOXELOPS_SCRATCH).data();
  }

  void* allocate_output(int slot, DType dtype, const Ints& shape) override {
    const int64_t bytes = bytes_of("a result", dtype, shape);
    Block* memory = bytes ? &blocks_.emplace_back(place_, bytes, slot) : nullptr;
    Result& result = results_[slot] = {{nullptr, int(dtype) + 1, shape.size}, memory};
    std::copy(shape.begin(), shape.end(), result.tensor.shape);
    return result.tensor.data = memory ? memory->data() : nullptr;
  }

  const Place place_;
  const gpu::DeviceGuard guard_;
  cpu::Team team_{*this, cpu::Threads::run};
  std::list<Block> blocks_;
  std::list<Derived> derived_;
  std::vector<Result> results_;
  std::vector<const voxelops_tensor*> cached_;
};

// What the generated function of each op tells `run`. `args` holds zeros.
struct Op {
  void* args;
  size_t args_size;
  int results;
  void (*enter)(Call& call, const void* args);
};

inline voxelops_status run(const voxelops_context* context, const void* args, void* results,
                           const Op& op) {
  return guarded([&] {
    Results wanted;
    if (results || op.results) wanted = Results(results, sizeof(size_t) + (op.results > 0));
    std::fill_n(wanted.tensors, wanted.count, voxelops_tensor{});
    read_struct(args, "args", op.args, op.args_size);
    Call call(context, op.results);
    op.enter(call, op.args);
    call.hand_over(wanted);
  });
}

inline void release(const Place& place, voxelops_tensor& result) {
  place.give_back(std::exchange(result, {}).data);
}

}  // namespace vx::c

const char* voxelops_version() { return VX_VERSION; }

voxelops_flag voxelops_supports(int32_t device_type) {
  return device_type == VOXELOPS_CPU || (device_type == VOXELOPS_CUDA && VX_WITH_CUDA);
}

const char* voxelops_message() { return vx::c::message; }

voxelops_status voxelops_release(const voxelops_context* context, voxelops_tensor* result) {
  return vx::c::guarded([&] {
    vx::require(result, "result must not be null");
    vx::c::release(vx::c::Place(context), *result);
  });
}

voxelops_status voxelops_release_results(const voxelops_context* context, void* results) {
  return vx::c::guarded([&] {
    const vx::c::Place place(context);
    const vx::c::Results all(results, sizeof(size_t));
    for (int slot = 0; slot < all.count; ++slot) vx::c::release(place, all.tensors[slot]);
  });
}

voxelops_status voxelops_cache_create(voxelops_cache** cache) {
  return vx::c::guarded([&] {
    vx::require(cache, "cache must not be null");
    *cache = new voxelops_cache;
  });
}

void voxelops_cache_destroy(voxelops_cache* cache) { delete cache; }

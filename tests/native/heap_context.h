// The least that a caller without Python has to supply.
#pragma once

#include <voxelops/core/context.h>

#include <cstdlib>
#include <map>
#include <memory>

class HeapContext final : public vx::Context {
 public:
  // A copy of the latest result in this slot.
  template <class T>
  std::vector<T> result(int slot) const {
    const auto& [data, count] = results_.at(slot);
    return {static_cast<T*>(data), static_cast<T*>(data) + count};
  }

 private:
  void* allocate(int64_t bytes) override {
    return blocks_.emplace_back(aligned_alloc(64, bytes / 64 * 64 + 64), free).get();
  }

  void* allocate_output(int slot, vx::DType, const vx::Ints& shape) override {
    const int64_t count = vx::product(shape);
    return (results_[slot] = {allocate(8 * count), count}).first;
  }

  std::vector<std::unique_ptr<void, void (*)(void*)>> blocks_;
  std::map<int, std::pair<void*, int64_t>> results_;
};

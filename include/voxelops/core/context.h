// What an op gets from its caller: a place to run, memory, and room for its results.
#pragma once

#include <voxelops/core/errors.h>
#include <voxelops/core/pages.h>

namespace vx {

// With tensorview's numbers.
enum class DType {
  float32,
  int32,
  int16,
  int8,
  float64,
  boolean,
  uint8,
  float16,
  int64,
  uint16,
  uint32,
  uint64,
  bfloat16
};

// A view of `shape` whose first `folded` axes count as one, even if there are none.
template <class T>
View<T> view_of(void* data, const Ints& shape, int folded = 1) {
  View<T> view{static_cast<T*>(data), {1, 1, 1, 1, 1}};
  for (int axis = 0; axis < shape.size; ++axis) {
    view.shape[greater(axis - folded + 1, 0)] *= shape[axis];
  }
  return view;
}

// Each binding subclasses this. Only `poll` may be called inside a parallel region.
class Context {
 public:
  int threads = 1;
  int device = -1;
  void* stream = nullptr;

  // Uninitialised memory on the device, valid until the op returns.
  template <class T>
  T* scratch(int64_t count) {
    return static_cast<T*>(paged(allocate(count * int64_t(sizeof(T))), count * sizeof(T)));
  }

  // An uninitialised result. Ops reach this through the methods of their generated struct.
  template <class T>
  Out<T> output(int slot, DType dtype, const Ints& shape, int folded = 1) {
    Out<T> view = view_of<T>(allocate_output(slot, dtype, shape), shape, folded);
    if (view.numel() == 0) view.data = nullptr;
    paged(view.data, view.numel() * sizeof(T));
    return view;
  }

  // The contiguous memory of an argument. It is asked for after the checks, so that a caller who
  // has to copy for it never copies an input that is refused.
  virtual void* input(int /*argument*/, void* given) { return given; }

  // Memory for a private layout of the input at `source`, such as a table's plan. `key` holds all
  // else that the layout depends on. A caller that knows the input to be unchanged may `recall`
  // what an earlier op, which ended well, wrote into the memory from `remember`.
  virtual const void* recall(const void* /*source*/, const Ints& /*key*/) { return nullptr; }
  virtual void* remember(const void* /*source*/, const Ints& /*key*/, int64_t bytes) {
    return scratch<char>(bytes);
  }

  // Throws if the caller wants a long op to stop. Cheap, and safe from any thread.
  virtual void poll() const {}

 protected:
  // Both are aligned to 64 bytes.
  virtual void* allocate(int64_t bytes) = 0;
  virtual void* allocate_output(int slot, DType dtype, const Ints& shape) = 0;
  ~Context() = default;

  void* paged(void* data, uintptr_t bytes) const {
    if (device < 0) prefer_huge_pages(data, bytes);
    return data;
  }
};

// Families overload this for the ops whose values or sizes have limits. It sees shapes, not data.
template <class Op>
void validate(const Op&) {}

}  // namespace vx

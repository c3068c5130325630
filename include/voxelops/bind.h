// The pybind11 side of the bridge. `voxelops/_native.py` is the other side.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <voxelops/tensor.h>

namespace vx {

namespace py = pybind11;

// A context whose scratch blocks are torch tensors, which it keeps alive.
class TorchContext final : public Context {
 public:
  // `where` is (allocator, threads, device, stream).
  explicit TorchContext(const py::tuple& where) : allocator_(where[0]) {
    threads = where[1].cast<int>();
    device = where[2].cast<int>();
    stream = reinterpret_cast<void*>(where[3].cast<uintptr_t>());
  }

 private:
  void* allocate(int64_t bytes) override {
    py::gil_scoped_acquire gil;
    blocks_.push_back(allocator_(bytes));
    void* data = reinterpret_cast<void*>(blocks_.back().attr("data_ptr")().cast<uintptr_t>());
    if (device < 0) prefer_huge_pages(data, bytes);
    return data;
  }

  py::object allocator_;
  std::vector<py::object> blocks_;
};

template <class Result, class... Args>
void bind(py::module_& module, const char* name, Result (*op)(Context&, Args...)) {
  module.def(name, [op](const py::tuple& where, Args... args) {
    TorchContext ctx(where);
    py::gil_scoped_release released;
    return op(ctx, args...);
  });
}

}  // namespace vx

namespace pybind11::detail {

// A tensor arrives as None or as (pointer, shape, dtype code, device), and is not copied.
template <>
struct type_caster<tv::Tensor> {
  PYBIND11_TYPE_CASTER(tv::Tensor, const_name("tuple | None"));

  bool load(handle source, bool) {
    if (source.is_none()) return true;
    const auto parts = source.cast<tuple>();
    const auto sizes = parts[1].cast<tuple>();
    if (sizes.size() > vx::kMaxRank) return false;
    tv::TensorShape shape;
    for (handle size : sizes) shape.push_back(size.cast<int64_t>());
    value = tv::from_blob(reinterpret_cast<void*>(parts[0].cast<uintptr_t>()), shape,
                          tv::DType(parts[2].cast<int>()), parts[3].cast<int>());
    return true;
  }
};

template <class T>
struct type_caster<vx::Few<T>> {
  PYBIND11_TYPE_CASTER(vx::Few<T>, const_name("Sequence"));

  bool load(handle source, bool) {
    value = {};
    for (handle item : source) {
      if (value.size == vx::Few<T>::kCapacity) return false;
      value.values[value.size++] = item.cast<T>();
    }
    return true;
  }

  static handle cast(const vx::Few<T>& few, return_value_policy, handle) {
    tuple result(few.size);
    for (int i = 0; i < few.size; ++i) result[i] = few[i];
    return result.release();
  }
};

}  // namespace pybind11::detail

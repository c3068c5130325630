// The pybind11 binding: one call of an op on torch tensors, which it reads through their Python
// attributes and so needs no libtorch. `voxelops/_runtime/native.py` is the other side.
#pragma once

// That check costs a small op an eighth of its time.
#define PYBIND11_NO_ASSERT_GIL_HELD_INCREF_DECREF

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <voxelops/core/entry.h>
#include <voxelops/cpu/team.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace vx::python {

namespace py = pybind11;

// `voxelops._runtime.native`, and the names that every call looks up. They live as long as Python.
struct Host {
  static py::handle name(const char* text) { return PyUnicode_InternFromString(text); }

  py::handle module;
  py::handle empty = py::object(module.attr("empty")).release();
  py::handle reused = py::object(module.attr("reused")).release();
  py::handle codes = py::object(module.attr("DTYPE_CODES")).release();
  py::handle data_ptr = name("data_ptr"), shape = name("shape"), dtype = name("dtype");
  py::handle device = name("device"), is_contiguous = name("is_contiguous");
  py::handle is_cpu = name("is_cpu"), new_empty = name("new_empty");
  py::handle is_neg = name("is_neg"), recall = name("recall"), remember = name("remember");
};

inline const Host* host = nullptr;
// The CPU's module sets this as it loads.
inline cpu::RunRegion run_region = nullptr;

inline py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

inline py::object invoke(py::handle object, py::handle method) {
  return owned(PyObject_CallMethodNoArgs(object.ptr(), method.ptr()));
}

inline void* address(py::handle tensor) {
  return PyLong_AsVoidPtr(invoke(tensor, host->data_ptr).ptr());
}

inline py::tuple as_tuple(const Ints& values) {
  py::tuple result(values.size);
  for (int i = 0; i < values.size; ++i) result[i] = values[i];
  return result;
}

// Python's own error is already set when this is thrown.
struct Interrupted {};

// The arguments are the thread count, the device's index and the stream, then the op's own.
class Call final : public Context {
 public:
  Call(const py::args& args, int arguments, int results) : args_(args), results_(results) {
    if (int(args.size()) != kBefore + arguments) fail(Fault::type, "wrong number of arguments");
    threads = greater(args[0].cast<int>(), 1);
    device = args[1].cast<int>();
    stream = device < 0 ? static_cast<cpu::Pool*>(&team_)
                        : reinterpret_cast<void*>(args[2].cast<uintptr_t>());
    inputs_.resize(arguments);
  }

  Tensor tensor(int at, const char* name, bool written = false) {
    Input& input = inputs_[at];
    input.tensor = py::reinterpret_borrow<py::object>(argument(at));
    place(name, input.tensor);
    const bool negated = invoke(input.tensor, host->is_neg).is(py::handle(Py_True));
    input.ready = !negated && invoke(input.tensor, host->is_contiguous).is(py::handle(Py_True));
    require(input.ready || !written, name, " changes in place, so it must be contiguous");
    // An op that has begun to change its arguments has to finish.
    stoppable_ &= !written;

    const py::tuple sizes = input.tensor.attr(host->shape);
    require(sizes.size() <= Ints::kCapacity, name, " may have at most ", Ints::kCapacity,
            " axes, got ", sizes.size());
    tv::TensorShape shape;
    for (py::handle size : sizes) shape.push_back(PyLong_AsLongLong(size.ptr()));
    const py::object dtype = input.tensor.attr(host->dtype);
    PyObject* code = PyDict_GetItem(host->codes.ptr(), dtype.ptr());
    if (!code) fail(Fault::type, name, " must not have dtype ", std::string(py::str(dtype)));
    input.data = address(input.tensor);
    require(input.data || (shape.ndim() > 0 && shape.size() == 0), name, " has no memory");
    input.memorable = input.ready && (device >= 0 || shape.size() > kSmallSource);
    input.dtype = DType(PyLong_AsLong(code));
    return tv::from_blob(input.data, shape, tv::DType(input.dtype), device);
  }

  MaybeTensor maybe_tensor(int at, const char* name) {
    return argument(at).is_none() ? MaybeTensor() : tensor(at, name);
  }

  template <class T>
  T value(int at, const char* name) const {
    try {
      return convert(argument(at), name, static_cast<T*>(nullptr));
    } catch (const py::cast_error&) {
      fail(Fault::type, name, " cannot be ", std::string(py::repr(argument(at))));
    }
  }

  // Runs the op without the GIL, and returns None, its one result or a tuple of them.
  template <class F>
  py::object run(const F& op) {
    {
      const py::gil_scoped_release released;
      op();
    }
    for (const Derived& layout : derived_) {
      host->module.attr(host->remember)(layout.source, layout.key, layout.memory);
    }
    if (results_.size() < 2) return results_.empty() ? py::none() : results_[0];
    py::tuple results(results_.size());
    for (size_t i = 0; i < results_.size(); ++i) results[i] = results_[i];
    return std::move(results);
  }

  void* input(int at, void*) override {
    Input& input = inputs_[at];
    if (input.ready) return input.data;
    const py::gil_scoped_acquire gil;
    kept_.push_back(input.tensor.attr("resolve_neg")().attr("contiguous")());
    return address(kept_.back());
  }

  const void* recall(const void* source, const Ints& key) override {
    const py::handle tensor = tensor_at(source);
    if (!tensor) return nullptr;
    const py::gil_scoped_acquire gil;
    kept_.push_back(host->module.attr(host->recall)(tensor, as_tuple(key)));
    return kept_.back().is_none() ? nullptr : address(kept_.back());
  }

  void* remember(const void* source, const Ints& key, int64_t bytes) override {
    const py::handle tensor = tensor_at(source);
    if (!tensor) return scratch<char>(bytes);
    const py::gil_scoped_acquire gil;
    derived_.push_back({tensor, as_tuple(key), empty(DType::uint8, {{bytes}, 1})});
    return paged(address(derived_.back().memory), bytes);
  }

  void poll() const override {
    if (stopped_) throw Interrupted();
    if (!stoppable_ || std::this_thread::get_id() != caller_ || Clock::now() < next_poll_) return;
    next_poll_ = Clock::now() + kPollEvery;
    const py::gil_scoped_acquire gil;
    if ((stopped_ = PyErr_CheckSignals() != 0)) throw Interrupted();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr int kBefore = 3;
  static constexpr std::chrono::milliseconds kPollEvery{100};
  // The C library keeps the pages of smaller blocks by itself, and smaller scratch on the host is
  // not worth taking the GIL for. Most elements have four bytes.
  static constexpr int64_t kLargeBlock = 256 << 10;

  // On the host, deriving a layout from fewer elements is quicker than asking Python for it.
  static constexpr int64_t kSmallSource = 1024;

  struct Input {
    py::object tensor;
    void* data = nullptr;
    DType dtype{};
    bool ready = false, memorable = false;
  };
  struct Derived {
    py::handle source;
    py::object key, memory;
  };
  struct Free {
    void operator()(void* block) const { ::operator delete(block, std::align_val_t(64)); }
  };

  py::handle argument(int at) const { return PyTuple_GET_ITEM(args_.ptr(), kBefore + at); }

  py::handle tensor_at(const void* data) const {
    for (const Input& input : inputs_) {
      if (input.memorable && input.data == data) return input.tensor;
    }
    return {};
  }

  void place(const char* name, py::handle tensor) {
    if (!first_) {
      first_ = name;
    } else if (device >= 0 || tensor.attr(host->is_cpu).ptr() != Py_True) {
      const py::object found = tensor.attr(host->device), wanted = first_device();
      if (found.equal(wanted)) return;
      fail(Fault::value, name, " must be on ", std::string(py::str(wanted)), " like ", first_,
           ", got ", std::string(py::str(found)));
    }
  }

  py::object first_device() const { return inputs_[0].tensor.attr(host->device); }

  template <class T>
  static T convert(py::handle given, const char*, T*) {
    return given.cast<T>();
  }

  template <class T>
  static Few<T> convert(py::handle given, const char* name, Few<T>*) {
    Few<T> few{};
    for (py::handle item : given) {
      require(few.size < few.kCapacity, name, " may have at most ", few.kCapacity, " entries");
      few.values[few.size++] = item.cast<T>();
    }
    return few;
  }

  static Scalar convert(py::handle given, const char*, Scalar*) {
    return {given.cast<double>(), PyLong_Check(given.ptr()) ? given.cast<int64_t>() : 0};
  }

  py::object empty(DType dtype, const Ints& shape) const {
    if (device < 0 && product(shape) >= kLargeBlock / (dtype == DType::uint8 ? 1 : 4)) {
      return host->reused(as_tuple(shape), int(dtype));
    }
    // Without keywords to parse, torch allocates in half the time.
    if (dtype == inputs_[0].dtype) {
      return owned(PyObject_CallMethodOneArg(inputs_[0].tensor.ptr(), host->new_empty.ptr(),
                                             as_tuple(shape).ptr()));
    }
    return host->empty(as_tuple(shape), int(dtype), first_device());
  }

  void* allocate(int64_t bytes) override {
    if (device < 0 && bytes < kLargeBlock) {
      return blocks_.emplace_back(::operator new(bytes, std::align_val_t(64))).get();
    }
    const py::gil_scoped_acquire gil;
    return address(kept_.emplace_back(empty(DType::uint8, {{bytes}, 1})));
  }

  void* allocate_output(int slot, DType dtype, const Ints& shape) override {
    const py::gil_scoped_acquire gil;
    return address(results_[slot] = empty(dtype, shape));
  }

  const py::args& args_;
  cpu::Team team_{*this, run_region};
  std::vector<Input> inputs_;
  std::vector<py::object> results_, kept_;
  std::vector<Derived> derived_;
  std::vector<std::unique_ptr<void, Free>> blocks_;
  const char* first_ = nullptr;
  bool stoppable_ = true;
  const std::thread::id caller_ = std::this_thread::get_id();
  mutable Clock::time_point next_poll_ = Clock::now() + kPollEvery;
  mutable std::atomic<bool> stopped_ = false;
};

inline void bind(py::module_& module, const char* name, int arguments, int results,
                 py::object (*op)(Call&)) {
  module.def(name, [=](const py::args& args) {
    try {
      Call call(args, arguments, results);
      return op(call);
    } catch (const Error& error) {
      const py::object kind = host->module.attr("FAULTS")[py::int_(int(error.fault))];
      PyErr_SetString(kind.ptr(), error.what());
    } catch (const Interrupted&) {
    }
    throw py::error_already_set();
  });
}

// The package calls `connect` before any op.
inline void bind_host(py::module_& module) {
  module.def("connect", [](py::object other_side) {
    if (!host) host = new Host{other_side.release()};
  });
}

}  // namespace vx::python

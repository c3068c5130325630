// A node of an ONNX graph, and one call of its op on ONNX Runtime's tensors, memory and threads.
#pragma once

#include <voxelops/bindings/onnx_session.h>
#include <voxelops/bindings/stream_identity.h>
#include <voxelops/core/entry.h>
#include <voxelops/cpu/pool.h>

#include <atomic>
#include <thread>

namespace vx::onnx {

// Tensors and numbers are a node's inputs, and the latter lie on the host. The rest are attributes.
enum class Role { tensor, numbers, flag, text };

struct Argument {
  const char* name;
  Role role;
  bool optional;
};

struct Result {
  const char* name;
  bool cacheable;
};

class Call;

struct Declaration {
  const char* name;
  std::vector<Argument> inputs, attributes;
  std::vector<Result> results;
  void (*run)(Call&);
};

// In the order of `DType`.
constexpr ONNXTensorElementDataType kElements[] = {
    ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,   ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16,   ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE,  ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8,   ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64,   ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32,  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64,
    ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16};

struct Array {
  void* data;
  Ints shape;
  DType dtype;
};

inline Array array_of(const OrtValue* value, const char* name) {
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, void (*)(OrtTensorTypeAndShapeInfo*)> info(
      ort::get<OrtTensorTypeAndShapeInfo*>(ort::api->GetTensorTypeAndShape, value),
      ort::api->ReleaseTensorTypeAndShapeInfo);
  const size_t rank = ort::get<size_t>(ort::api->GetDimensionsCount, info.get());
  require(rank <= Ints::kCapacity, name, " may have at most ", Ints::kCapacity, " axes, got ",
          rank);
  Ints shape{{}, int(rank)};
  ort::check(ort::api->GetDimensions(info.get(), shape.values, rank));
  const auto element =
      ort::get<ONNXTensorElementDataType>(ort::api->GetTensorElementType, info.get());
  const auto* found = std::find(std::begin(kElements), std::end(kElements), element);
  require(found != std::end(kElements), name, " must not have ONNX's element type ", int(element));
  void* data = ort::get<void*>(ort::api->GetTensorMutableData, const_cast<OrtValue*>(value));
  return {data, shape, DType(found - kElements)};
}

template <class T>
T attribute(const Declaration& op, const OrtKernelInfo* info, const char* name) try {
  if constexpr (std::is_integral_v<T>) {
    return ort::get<T>(ort::api->KernelInfoGetAttribute_int64, info, name);
  } else {
    return ort::get_text(ort::api->KernelInfoGetAttribute_string, info, name);
  }
} catch (const std::runtime_error&) {
  const char* kind = std::is_integral_v<T> ? "an integer" : "a string";
  fail(Fault::value, op.name, " must have ", kind, " attribute ", name);
}

// Several runs may use a node at once, so it does not change after it is made.
struct Node {
  struct Input {
    Edge* edge = nullptr;
    // Only for a constant, such as a weight.
    std::shared_ptr<Layouts> layouts;
  };

  const Declaration& op;
  const bool on_cuda;
  std::shared_ptr<Session> session;
  std::shared_ptr<OrtAllocator> allocator;
  const OrtMemoryInfo* memory;
  int device;
  std::vector<Input> inputs;
  std::vector<Edge*> cacheable;
  std::vector<bool> flags;
  std::vector<std::string> texts;

  Node(const Declaration& op, bool on_cuda, const OrtKernelInfo* info)
      : op(op),
        on_cuda(on_cuda),
        session(Session::of(info)),
        allocator(
            ort::get<OrtAllocator*>(ort::api->KernelInfoGetAllocator, info, OrtMemTypeDefault),
            ort::api->ReleaseAllocator),
        memory(ort::get<const OrtMemoryInfo*>(ort::api->AllocatorGetInfo, allocator.get())),
        device(on_cuda ? ort::get<int>(ort::api->MemoryInfoGetId, memory) : -1),
        inputs(
            lesser(ort::get<size_t>(ort::api->KernelInfo_GetInputCount, info), op.inputs.size())) {
    for (const auto& [name, role, _] : op.attributes) {
      flags.push_back(role == Role::flag && attribute<int64_t>(op, info, name));
      texts.push_back(role == Role::text ? attribute<std::string>(op, info, name) : "");
    }
    const size_t results = ort::get<size_t>(ort::api->KernelInfo_GetOutputCount, info);
    require(results == op.results.size(), "the node must have ", op.results.size(),
            " outputs, got ", results);
    for (size_t at = 0; at < results; ++at) {
      const std::string name = ort::get_text(ort::api->KernelInfo_GetOutputName, info, at);
      cacheable.push_back(op.results[at].cacheable ? &session->edge(name) : nullptr);
    }
    for (size_t at = 0; at < inputs.size(); ++at) {
      const std::string name = ort::get_text(ort::api->KernelInfo_GetInputName, info, at);
      if (name.empty() || op.inputs[at].role != Role::tensor) continue;
      int constant = 0;
      ort::get<const OrtValue*>(ort::api->KernelInfoGetConstantInput_tensor, info, at, &constant);
      if (constant) inputs[at].layouts = std::make_shared<Layouts>();
      if (!constant) inputs[at].edge = &session->edge(name);
    }
    add_readers(1);
  }

  Node(const Node&) = delete;
  ~Node() { add_readers(-1); }

 private:
  void add_readers(int count) {
    for (const Input& input : inputs) {
      if (input.edge) input.edge->add_readers(count);
    }
  }
};

class Call final : public Context, cpu::Pool {
 public:
  Call(const Node& node, OrtKernelContext* context) : node_(node), context_(context) {
    device = node.device;
    if (node.on_cuda) {
      stream = ort::get<void*>(ort::api->KernelContext_GetGPUComputeStream, context);
    } else {
      // ONNX Runtime does not tell the size of its pool, so the work is cut for every processor.
      // A smaller pool takes the pieces in turn.
      static const int processors = greater(int(std::thread::hardware_concurrency()), 1);
      threads = processors;
      stream = static_cast<cpu::Pool*>(this);
    }
  }

  // Reads an input. `T` is a tensor or a plain value, as the op's entry takes it.
  template <class T>
  T read(size_t at) {
    return read(at, static_cast<T*>(nullptr));
  }

  bool flag(size_t at) const { return node_.flags[at]; }
  const std::string& text(size_t at) const { return node_.texts[at]; }

  void run() {
    node_.op.run(*this);
    for (Derived& layout : derived_) layout.owner->keep(layout.key, queue(), layout.memory);
  }

  const void* recall(const void* source, const Ints& key) override {
    Layouts* layouts = layouts_of(source);
    return layouts ? kept_.emplace_back(layouts->find(key, queue())).get() : nullptr;
  }

  void* remember(const void* source, const Ints& key, int64_t bytes) override {
    void* data = scratch<char>(bytes);
    if (Layouts* layouts = layouts_of(source)) derived_.push_back({layouts, key, kept_.back()});
    return data;
  }

  void run_tasks(int workers, int64_t tasks, const void* body, cpu::Task task) override {
    std::atomic<int64_t> next = 0;
    std::once_flag failed;
    std::exception_ptr error;
    auto work = [&](size_t worker) noexcept {
      try {
        for (int64_t at; (at = next++) < tasks;) task(body, at, int(worker));
      } catch (...) {
        std::call_once(failed, [&] { error = std::current_exception(); });
      }
    };
    const auto enter = [](void* data, size_t worker) {
      (*static_cast<decltype(work)*>(data))(worker);
    };
    if (in_loop_.exchange(true)) {  // ONNX Runtime's loops do not nest
      work(0);
    } else {
      const size_t count = lesser<int64_t>(workers, tasks);
      ort::check(ort::api->KernelContext_ParallelFor(context_, enter, count, 0, &work));
      in_loop_ = false;
    }
    if (error) std::rethrow_exception(error);
  }

 private:
  struct Source {
    const void* data;
    std::shared_ptr<Layouts> layouts;
  };
  struct Derived {
    Layouts* owner;
    Ints key;
    Memory memory;
  };

  const void* queue() const { return node_.on_cuda ? stream_identity(stream) : nullptr; }
  const char* name(size_t at) const { return node_.op.inputs[at].name; }

  const OrtValue* given(size_t at) const {
    if (at >= node_.inputs.size()) return nullptr;
    return ort::get<const OrtValue*>(ort::api->KernelContext_GetInput, context_, at);
  }

  Array array(size_t at) const {
    const OrtValue* value = given(at);
    require(value, name(at), " is missing");
    return array_of(value, name(at));
  }

  Tensor read(size_t at, Tensor*) {
    const auto [data, sizes, dtype] = array(at);
    const Node::Input& input = node_.inputs[at];
    sources_.push_back({data, input.edge ? input.edge->read(data) : input.layouts});
    tv::TensorShape shape;
    for (const int64_t size : sizes) shape.push_back(size);
    return tv::from_blob(data, shape, tv::DType(dtype), device);
  }

  template <class T>
  std::optional<T> read(size_t at, std::optional<T>*) {
    return given(at) ? std::optional<T>(read<T>(at)) : std::nullopt;
  }

  template <class T>
  std::vector<T> numbers(size_t at, int rank) const {
    const auto [data, shape, dtype] = array(at);
    const DType wanted = std::is_integral_v<T> ? DType::int64 : DType::float64;
    if (dtype != wanted) refuse_dtype(name(at), dtype_name(wanted).c_str(), dtype);
    require(shape.size == rank, name(at), rank ? " must be a list" : " must be a scalar",
            ", got shape ", Listed{shape});
    return std::vector<T>(static_cast<T*>(data), static_cast<T*>(data) + product(shape));
  }

  int64_t read(size_t at, int64_t*) { return numbers<int64_t>(at, 0)[0]; }
  double read(size_t at, double*) { return numbers<double>(at, 0)[0]; }
  HostInts read(size_t at, HostInts*) { return numbers<int64_t>(at, 1); }

  template <class T>
  Few<T> read(size_t at, Few<T>*) {
    Few<T> few{};
    for (const T value : numbers<T>(at, 1)) {
      require(few.size < few.kCapacity, name(at), " may have at most ", few.kCapacity, " entries");
      few.append(value);
    }
    return few;
  }

  Scalar read(size_t at, Scalar*) {
    if (array(at).dtype != DType::int64) return {read<double>(at), 0};
    const int64_t whole = read<int64_t>(at);
    return {double(whole), whole};
  }

  Layouts* layouts_of(const void* data) const {
    for (const Source& source : sources_) {
      if (data && source.data == data) return source.layouts.get();
    }
    return nullptr;
  }

  void* allocate(int64_t bytes) override {
    // The allocator's own alignment depends on how ONNX Runtime was built.
    constexpr uintptr_t kAlignment = 64;
    if (bytes < 0) throw std::bad_alloc();
    const size_t size = size_t(bytes) + kAlignment;
    // Only a scratch buffer is tied to the stream, and older releases crash on one without a
    // stream.
    void* block = node_.on_cuda
                      ? ort::get<void*>(ort::api->KernelContext_GetScratchBuffer, context_,
                                        node_.memory, size)
                      : ort::get<void*>(ort::api->AllocatorAlloc, node_.allocator.get(), size);
    if (!block) throw std::bad_alloc();
    const auto release = [block, allocator = node_.allocator](void*) {
      ort::api->ReleaseStatus(ort::api->AllocatorFree(allocator.get(), block));
    };
    void* aligned = static_cast<char*>(block) + (-uintptr_t(block) % kAlignment);
    return kept_.emplace_back(aligned, release).get();
  }

  void* allocate_output(int slot, DType dtype, const Ints& shape) override {
    const char* name = node_.op.results[slot].name;
    const auto* value = ort::get<OrtValue*>(ort::api->KernelContext_GetOutput, context_,
                                            size_t(slot), shape.values, size_t(shape.size));
    require(value, "the node must have an output for ", name);
    // The file says which type the output has.
    const Array made = array_of(value, name);
    if (made.dtype != dtype) refuse_dtype(name, dtype_name(dtype).c_str(), made.dtype);
    if (Edge* edge = node_.cacheable[slot]) edge->written(made.data);
    return made.data;
  }

  const Node& node_;
  OrtKernelContext* context_;
  std::vector<Source> sources_;
  std::vector<Derived> derived_;
  std::vector<Memory> kept_;
  std::atomic<bool> in_loop_ = false;
};

}  // namespace vx::onnx

// The ONNX Runtime binding: declarations as custom operators. `voxelops/onnx/` writes their nodes.
#pragma once

#include <voxelops/bindings/onnx_call.h>

#ifdef _WIN32
#define VX_EXPORTED __declspec(dllexport)
#else
#define VX_EXPORTED __attribute__((visibility("default")))
#endif

namespace vx::onnx {

// No exception reaches ONNX Runtime, which may have been built with another C++ library.
template <class F>
ort::Status* with_status(const F& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    return ort::CreateStatus(ort::kInvalidArgument, error.what());
  } catch (const std::exception& error) {
    return ort::CreateStatus(ort::kFail, error.what());
  }
}

// The ops of one device, and the execution provider that runs them.
struct Provider {
  const char* name;
  bool on_cuda;
  std::vector<Declaration> ops;
};

// The outputs are one variadic list, whose types the file gives. ONNX Runtime would otherwise give
// them the type of the last input.
class Operator : public ort::CustomOp {
 public:
  Operator(const Provider& provider, const Declaration& op, int64_t newest)
      : CustomOp{}, provider_(provider), op_(op), newest_(newest) {
    using Self = const CustomOp*;
    version = ort::kVersion;
    name = [](Self self) { return of(self).op_.name; };
    CustomOp::provider = [](Self self) { return of(self).provider_.name; };
    inputs = [](Self self) { return of(self).op_.inputs.size(); };
    input_type = output_type = [](Self, size_t) { return ort::kAny; };
    input_presence = [](Self self, size_t at) {
      return of(self).op_.inputs[at].optional ? ort::kOptional : ort::kRequired;
    };
    input_memory = [](Self self, size_t at) {
      const bool apart = of(self).provider_.on_cuda && of(self).op_.inputs[at].role != Role::tensor;
      return apart ? ort::kHostInput : ort::kDeviceMemory;
    };
    outputs = [](Self) { return size_t(1); };
    output_presence = [](Self, size_t) { return ort::kVariadic; };
    least_outputs = [](Self) { return 1; };
    outputs_have_one_type = [](Self) { return 0; };
    create = [](Self self, const void*, const ort::KernelInfo* info, void** kernel) {
      return with_status([&] { *kernel = of(self).node(info); });
    };
    compute = [](void* kernel, ort::KernelContext* context) {
      return with_status([&] { Call(*static_cast<Node*>(kernel), context).run(); });
    };
    destroy = [](void* kernel) { delete static_cast<Node*>(kernel); };
  }

 private:
  static const Operator& of(const CustomOp* self) { return *static_cast<const Operator*>(self); }

  // ONNX Runtime accepts any version of a custom domain, so each node repeats it.
  Node* node(const ort::KernelInfo* info) const {
    const auto written = attribute<int64_t>(op_, info, "version");
    require(1 <= written && written <= newest_, op_.name, " is from version ", written,
            " of voxelops' operator set, and this library reads versions 1 to ", newest_);
    return new Node(op_, provider_.on_cuda, info);
  }

  const Provider& provider_;
  const Declaration& op_;
  const int64_t newest_;
};

// What a model asserts, for which ONNX has no operator. The output is empty.
inline Declaration assertion() {
  return {"require",
          {{"holds", Role::numbers, false}},
          {{"message", Role::text, false}},
          {{"nothing", false}},
          [](Call& call) {
            require(call.read<int64_t>(0) != 0, call.text(0));
            call.output<int64_t>(0, DType::int64, ints(0));
          }};
}

// Sessions keep pointers to the domain and its operators, so they last as long as the process.
inline ort::Status* register_operators(ort::Options* options, const ort::Base* base,
                                       const char* name, int64_t version,
                                       std::vector<Provider> (*list)()) {
  void* const* functions = base->functions(ort::kVersion);
  static std::once_flag once;
  std::call_once(once, [&] { ort::functions = functions ? functions : base->functions(1); });
  return with_status([&] {
    require(functions, "voxelops needs ONNX Runtime 1.18 or later, got ", base->release());
    static ort::Domain* const domain = [&] {
      auto* made = ort::get<ort::Domain*>(ort::CreateCustomOpDomain, name);
      for (const Provider& provider : *new std::vector<Provider>(list())) {
        for (const Declaration& op : provider.ops) {
          ort::check(ort::CustomOpDomain_Add(made, new Operator(provider, op, version)));
        }
      }
      return made;
    }();
    ort::check(ort::AddCustomOpDomain(options, domain));
    // A session keeps a memory pattern for every input shape, and each scan has another.
    ort::check(ort::DisableMemPattern(options));
  });
}

}  // namespace vx::onnx

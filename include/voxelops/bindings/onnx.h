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
OrtStatus* with_status(const F& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error& error) {
    return ort::api->CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return ort::api->CreateStatus(ORT_FAIL, error.what());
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
class Operator : public OrtCustomOp {
 public:
  Operator(const Provider& provider, const Declaration& op, int64_t newest)
      : OrtCustomOp{}, provider_(provider), op_(op), newest_(newest) {
    using Self = const OrtCustomOp*;
    version = lesser<uint32_t>(ORT_API_VERSION, ort::kVersion);
    GetName = [](Self self) { return of(self).op_.name; };
    GetExecutionProviderType = [](Self self) { return of(self).provider_.name; };
    GetInputTypeCount = [](Self self) { return of(self).op_.inputs.size(); };
    GetInputType =
        GetOutputType = [](Self, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; };
    GetInputCharacteristic = [](Self self, size_t at) {
      return of(self).op_.inputs[at].optional ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
    };
    GetInputMemoryType = [](Self self, size_t at) {
      const bool apart = of(self).provider_.on_cuda && of(self).op_.inputs[at].role != Role::tensor;
      return apart ? OrtMemTypeCPUInput : OrtMemTypeDefault;
    };
    GetOutputTypeCount = [](Self) { return size_t(1); };
    GetOutputCharacteristic = [](Self, size_t) { return INPUT_OUTPUT_VARIADIC; };
    GetVariadicOutputMinArity = [](Self) { return 1; };
    GetVariadicOutputHomogeneity = [](Self) { return 0; };
    CreateKernelV2 = [](Self self, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
      return with_status([&] { *kernel = of(self).node(info); });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      return with_status([&] { Call(*static_cast<Node*>(kernel), context).run(); });
    };
    KernelDestroy = [](void* kernel) { delete static_cast<Node*>(kernel); };
  }

 private:
  static const Operator& of(const OrtCustomOp* self) { return *static_cast<const Operator*>(self); }

  // ONNX Runtime accepts any version of a custom domain, so each node repeats it.
  Node* node(const OrtKernelInfo* info) const {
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
inline OrtStatus* register_operators(OrtSessionOptions* options, const OrtApiBase* base,
                                     const char* name, int64_t version,
                                     std::vector<Provider> (*list)()) {
  const OrtApi* table = base->GetApi(ort::kVersion);
  static std::once_flag once;
  // A release that is too old still gives its first table, which can make the status below.
  std::call_once(once,
                 [&] { ort::api = static_cast<const ort::Api*>(table ? table : base->GetApi(1)); });
  return with_status([&] {
    require(table, "voxelops needs ONNX Runtime 1.18 or later, got ", base->GetVersionString());
    static OrtCustomOpDomain* const domain = [&] {
      auto* made = ort::get<OrtCustomOpDomain*>(ort::api->CreateCustomOpDomain, name);
      for (const Provider& provider : *new std::vector<Provider>(list())) {
        for (const Declaration& op : provider.ops) {
          ort::check(ort::api->CustomOpDomain_Add(made, new Operator(provider, op, version)));
        }
      }
      return made;
    }();
    ort::check(ort::api->AddCustomOpDomain(options, domain));
    // A session keeps a memory pattern for every input shape, and each scan has another.
    ort::check(ort::api->DisableMemPattern(options));
  });
}

}  // namespace vx::onnx

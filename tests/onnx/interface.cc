// Compiles only if what the binding declares of ONNX Runtime's interface is what its header says.
#include <onnxruntime_c_api.h>
#include <voxelops/bindings/onnx_api.h>

#include <type_traits>

using namespace vx::onnx::ort;

// Our name for each of their types.
template <class T>
struct Ours {
  using type = T;
};
template <class T>
using Our = typename Ours<T>::type;
template <class T>
struct Ours<T*> {
  using type = Our<T>*;
};
template <class T>
struct Ours<const T> {
  using type = const Our<T>;
};
template <class Result, class... Arguments, bool Safe>
struct Ours<Result (*)(Arguments...) noexcept(Safe)> {
  using type = Our<Result> (*)(Our<Arguments>...);
};
#define SAME_TYPE(theirs, ours) \
  template <>                   \
  struct Ours<theirs> {         \
    using type = ours;          \
  };
SAME_TYPE(OrtAllocator, Allocator)
SAME_TYPE(OrtApi, void)
SAME_TYPE(OrtCustomOp, CustomOp)
SAME_TYPE(OrtCustomOpDomain, Domain)
SAME_TYPE(OrtCustomOpInputOutputCharacteristic, Presence)
SAME_TYPE(OrtErrorCode, Code)
SAME_TYPE(OrtKernelContext, KernelContext)
SAME_TYPE(OrtKernelInfo, KernelInfo)
SAME_TYPE(OrtLogger, Logger)
SAME_TYPE(OrtMemoryInfo, MemoryInfo)
SAME_TYPE(OrtMemType, Memory)
SAME_TYPE(OrtSessionOptions, Options)
SAME_TYPE(OrtStatus, Status)
SAME_TYPE(OrtTensorTypeAndShapeInfo, TypeAndShape)
SAME_TYPE(OrtValue, Value)
SAME_TYPE(ONNXTensorElementDataType, Element)

#define SAME_FUNCTION(name, slot, signature)                     \
  static_assert(offsetof(OrtApi, name) == slot * sizeof(void*)); \
  static_assert(std::is_same_v<Our<decltype(OrtApi::name)>, std::add_pointer_t<signature>>);
VX_ORT_FUNCTIONS(SAME_FUNCTION)

#define SAME_MEMBER(theirs, ours)                                           \
  static_assert(offsetof(OrtCustomOp, theirs) == offsetof(CustomOp, ours)); \
  static_assert(std::is_same_v<Our<decltype(OrtCustomOp::theirs)>, decltype(CustomOp::ours)>);
SAME_MEMBER(version, version)
SAME_MEMBER(GetName, name)
SAME_MEMBER(GetExecutionProviderType, provider)
SAME_MEMBER(GetInputType, input_type)
SAME_MEMBER(GetInputTypeCount, inputs)
SAME_MEMBER(GetOutputType, output_type)
SAME_MEMBER(GetOutputTypeCount, outputs)
SAME_MEMBER(KernelDestroy, destroy)
SAME_MEMBER(GetInputCharacteristic, input_presence)
SAME_MEMBER(GetOutputCharacteristic, output_presence)
SAME_MEMBER(GetInputMemoryType, input_memory)
SAME_MEMBER(GetVariadicOutputMinArity, least_outputs)
SAME_MEMBER(GetVariadicOutputHomogeneity, outputs_have_one_type)
SAME_MEMBER(CreateKernelV2, create)
SAME_MEMBER(KernelComputeV2, compute)
static_assert(offsetof(OrtCustomOp, ReleaseAliasMap) + sizeof(void*) == sizeof(CustomOp));
static_assert(offsetof(OrtApiBase, GetApi) == offsetof(Base, functions));
static_assert(offsetof(OrtApiBase, GetVersionString) == offsetof(Base, release));

#define SAME_VALUE(theirs, ours) \
  static_assert(int(theirs) == int(ours) && sizeof(theirs) == sizeof(ours));
SAME_VALUE(ORT_FAIL, kFail)
SAME_VALUE(ORT_INVALID_ARGUMENT, kInvalidArgument)
SAME_VALUE(OrtMemTypeCPUInput, kHostInput)
SAME_VALUE(OrtMemTypeDefault, kDeviceMemory)
SAME_VALUE(INPUT_OUTPUT_REQUIRED, kRequired)
SAME_VALUE(INPUT_OUTPUT_OPTIONAL, kOptional)
SAME_VALUE(INPUT_OUTPUT_VARIADIC, kVariadic)

#define SAME_ELEMENT(theirs, ours) SAME_VALUE(ONNX_TENSOR_ELEMENT_DATA_TYPE_##theirs, ours)
SAME_ELEMENT(UNDEFINED, kAny)
SAME_ELEMENT(FLOAT, kFloat32)
SAME_ELEMENT(UINT8, kUint8)
SAME_ELEMENT(INT8, kInt8)
SAME_ELEMENT(UINT16, kUint16)
SAME_ELEMENT(INT16, kInt16)
SAME_ELEMENT(INT32, kInt32)
SAME_ELEMENT(INT64, kInt64)
SAME_ELEMENT(BOOL, kBool)
SAME_ELEMENT(FLOAT16, kFloat16)
SAME_ELEMENT(DOUBLE, kFloat64)
SAME_ELEMENT(UINT32, kUint32)
SAME_ELEMENT(UINT64, kUint64)
SAME_ELEMENT(BFLOAT16, kBfloat16)

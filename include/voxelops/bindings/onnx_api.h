// The part of ONNX Runtime's C interface that the operators use, so that they build without its
// headers. That interface only ever grows, and `tests/onnx/interface.cc` compares this with it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace vx::onnx::ort {

// That of ONNX Runtime 1.18.
constexpr uint32_t kVersion = 18;

struct Allocator;
struct Domain;
struct KernelContext;
struct KernelInfo;
struct Logger;
struct MemoryInfo;
struct Options;
struct Status;
struct TypeAndShape;
struct Value;

enum Code : int { kFail = 1, kInvalidArgument = 2 };
enum Memory : int { kHostInput = -2, kDeviceMemory = 0 };
enum Presence : int { kRequired, kOptional, kVariadic };
enum Element : int {
  kAny,
  kFloat32,
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kInt32,
  kInt64,
  kBool = 9,
  kFloat16,
  kFloat64,
  kUint32,
  kUint64,
  kBfloat16 = 16
};

struct Base {
  void* const* (*functions)(uint32_t version);
  const char* (*release)();
};

struct CustomOp {
  uint32_t version;
  void* create_without_status;
  const char* (*name)(const CustomOp*);
  const char* (*provider)(const CustomOp*);
  Element (*input_type)(const CustomOp*, size_t);
  size_t (*inputs)(const CustomOp*);
  Element (*output_type)(const CustomOp*, size_t);
  size_t (*outputs)(const CustomOp*);
  void* compute_without_status;
  void (*destroy)(void* kernel);
  Presence (*input_presence)(const CustomOp*, size_t);
  Presence (*output_presence)(const CustomOp*, size_t);
  Memory (*input_memory)(const CustomOp*, size_t);
  void* variadic_input[2];
  int (*least_outputs)(const CustomOp*);
  int (*outputs_have_one_type)(const CustomOp*);
  Status* (*create)(const CustomOp*, const void* functions, const KernelInfo*, void** kernel);
  Status* (*compute)(void* kernel, KernelContext*);
  void* shapes_versions_and_aliases[7];
};

// Set when the operators are registered.
inline void* const* functions = nullptr;

template <int Slot, class Signature>
struct Function;

template <int Slot, class Result, class... Arguments>
struct Function<Slot, Result(Arguments...)> {
  Result operator()(Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(functions[Slot])(arguments...);
  }
};

// Each function's name, its place in the table and its type.
#define VX_ORT_FUNCTIONS(F)                                                                        \
  F(CreateStatus, 0, Status*(Code, const char*))                                                   \
  F(GetErrorMessage, 2, const char*(const Status*))                                                \
  F(DisableMemPattern, 17, Status*(Options*))                                                      \
  F(CreateCustomOpDomain, 26, Status*(const char*, Domain**))                                      \
  F(CustomOpDomain_Add, 27, Status*(Domain*, const CustomOp*))                                     \
  F(AddCustomOpDomain, 28, Status*(Options*, Domain*))                                             \
  F(GetTensorMutableData, 51, Status*(Value*, void**))                                             \
  F(GetTensorElementType, 60, Status*(const TypeAndShape*, Element*))                              \
  F(GetDimensionsCount, 61, Status*(const TypeAndShape*, size_t*))                                 \
  F(GetDimensions, 62, Status*(const TypeAndShape*, int64_t*, size_t))                             \
  F(GetTensorTypeAndShape, 65, Status*(const Value*, TypeAndShape**))                              \
  F(MemoryInfoGetId, 72, Status*(const MemoryInfo*, int*))                                         \
  F(AllocatorAlloc, 75, Status*(Allocator*, size_t, void**))                                       \
  F(AllocatorFree, 76, Status*(Allocator*, void*))                                                 \
  F(AllocatorGetInfo, 77, Status*(const Allocator*, const MemoryInfo**))                           \
  F(KernelInfoGetAttribute_int64, 86, Status*(const KernelInfo*, const char*, int64_t*))           \
  F(KernelInfoGetAttribute_string, 87, Status*(const KernelInfo*, const char*, char*, size_t*))    \
  F(KernelContext_GetInput, 90, Status*(const KernelContext*, size_t, const Value**))              \
  F(KernelContext_GetOutput, 91, Status*(KernelContext*, size_t, const int64_t*, size_t, Value**)) \
  F(ReleaseStatus, 93, void(Status*))                                                              \
  F(ReleaseTensorTypeAndShapeInfo, 99, void(TypeAndShape*))                                        \
  F(ReleaseAllocator, 132, void(Allocator*))                                                       \
  F(KernelContext_GetGPUComputeStream, 193, Status*(const KernelContext*, void**))                 \
  F(KernelInfo_GetInputCount, 230, Status*(const KernelInfo*, size_t*))                            \
  F(KernelInfo_GetOutputCount, 231, Status*(const KernelInfo*, size_t*))                           \
  F(KernelInfo_GetInputName, 232, Status*(const KernelInfo*, size_t, char*, size_t*))              \
  F(KernelInfo_GetOutputName, 233, Status*(const KernelInfo*, size_t, char*, size_t*))             \
  F(KernelInfo_GetLogger, 245, Status*(const KernelInfo*, const Logger**))                         \
  F(KernelInfoGetConstantInput_tensor, 249,                                                        \
    Status*(const KernelInfo*, size_t, int*, const Value**))                                       \
  F(KernelContext_ParallelFor, 274,                                                                \
    Status*(const KernelContext*, void (*)(void*, size_t), size_t, size_t, void*))                 \
  F(KernelContext_GetScratchBuffer, 277,                                                           \
    Status*(const KernelContext*, const MemoryInfo*, size_t, void**))                              \
  F(KernelInfoGetAllocator, 278, Status*(const KernelInfo*, Memory, Allocator**))

#define VX_DECLARE(name, slot, signature) constexpr Function<slot, signature> name{};
VX_ORT_FUNCTIONS(VX_DECLARE)
#undef VX_DECLARE

inline void check(Status* status) {
  if (!status) return;
  const std::string message = GetErrorMessage(status);
  ReleaseStatus(status);
  throw std::runtime_error(message);
}

// What a function writes through its last argument.
template <class T, class F, class... Arguments>
T get(F function, Arguments... arguments) {
  T result{};
  check(function(arguments..., &result));
  return result;
}

// Such a function is called twice: for the size, then for the text.
template <class F, class... Arguments>
std::string get_text(F function, Arguments... arguments) {
  size_t size = get<size_t>(function, arguments..., nullptr);
  std::string result(size, '\0');
  check(function(arguments..., result.data(), &size));
  return result.c_str();
}

}  // namespace vx::onnx::ort
